"""Read and write the zip file of a wheel, its RECORD and its build record."""
