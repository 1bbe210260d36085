/* Stands in for libcuda and NVML. STANDIN_DRIVER is the driver's version, or 0 for the toolkit's
   stub library. STANDIN_GPUS lists compute capabilities such as "90,120". */
#include <stdlib.h>
#include <string.h>

static int users;

int cuInit(unsigned flags) { abort(); }

int cuDriverGetVersion(int *version) {
  *version = atoi(getenv("STANDIN_DRIVER"));
  return *version ? 0 : 34;
}

int nvmlInit_v2(void) {
  if (!*getenv("STANDIN_GPUS")) return 9;
  users++;
  return 0;
}

int nvmlShutdown(void) { return --users; }

int nvmlDeviceGetCount_v2(unsigned *count) {
  *count = 1;
  for (const char *next = getenv("STANDIN_GPUS"); *next; next++) *count += *next == ',';
  return !users;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, const char **device) {
  *device = getenv("STANDIN_GPUS");
  while (index--) *device = strchr(*device, ',') + 1;
  return **device == '-' ? 4 : 0; /* "-" is a GPU that this user may not see. */
}

int nvmlDeviceGetCudaComputeCapability(const char *device, int *major, int *minor) {
  *major = atoi(device) / 10;
  *minor = atoi(device) % 10;
  return 0;
}

__attribute__((destructor)) static void check_shut_down(void) {
  if (users) abort();
}
