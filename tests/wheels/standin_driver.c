/* Stands in for libcuda and NVML. STANDIN_DRIVER is the driver's version, or 0 for the toolkit's
   stub library. STANDIN_GPUS lists compute capabilities with two digits each, such as "9070". */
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
  *count = strlen(getenv("STANDIN_GPUS")) / 2;
  return !users;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, const char **device) {
  *device = getenv("STANDIN_GPUS") + 2 * index;
  return **device == '-' ? 4 : 0; /* "--" is a GPU that this user may not see. */
}

int nvmlDeviceGetCudaComputeCapability(const char *device, int *major, int *minor) {
  *major = device[0] - '0';
  *minor = device[1] - '0';
  return 0;
}

__attribute__((destructor)) static void check_shut_down(void) {
  if (users) abort();
}
