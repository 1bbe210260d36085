/* The file that a search for a PyTorch module finds, where the module is a folder of binaries.
 *
 * Given to torch.ops.load_library, it loads the binary for the installed PyTorch. Imported, it
 * runs the folder's __init__.py. The build defines LEAF, the last part of the module's name.
 */
#include <Python.h>
#include <dlfcn.h>
#include <limits.h>
#include <regex.h>
#include <stdio.h>
#include <string.h>

#define TEXT_OF(word) #word
#define TEXT(word) TEXT_OF(word)
#define INIT_FUNCTION_OF(word) PyInit_##word
#define INIT_FUNCTION(word) INIT_FUNCTION_OF(word)

/* This file is the folder's __init__, or its twin beside the folder. */
static void path_in_folder(char path[PATH_MAX], const char *name) {
  Dl_info self;
  dladdr((void *)path_in_folder, &self);
  const char *slash = strrchr(self.dli_fname, '/');
  const char *file = slash ? slash + 1 : self.dli_fname;
  const char *folder = strncmp(file, "__init__.", 9) == 0 ? "" : TEXT(LEAF) "/";
  snprintf(path, PATH_MAX, "%.*s%s%s", (int)(file - self.dli_fname), self.dli_fname, folder, name);
}

/* Appends a variable's value and a space. It runs no Python code. */
static void append_variable(char *text, size_t size, PyObject *variables, const char *name) {
  PyObject *value = variables ? PyDict_GetItemString(variables, name) : NULL;
  PyObject *bytes = value && PyUnicode_Check(value) ? PyUnicode_AsUTF8String(value) : NULL;
  size_t used = strlen(text);
  snprintf(text + used, size - used, "%s ", bytes ? PyBytes_AsString(bytes) : "None");
  Py_XDECREF(bytes);
}

static int matches(const char *pattern, const char *text) {
  regex_t compiled;
  if (regcomp(&compiled, pattern, REG_EXTENDED | REG_NOSUB) != 0) return 0;
  int found = regexec(&compiled, text, 0, NULL, 0) == 0;
  regfree(&compiled);
  return found;
}

/* Each line of the list has a binary's name, a tab, and a pattern of the PyTorch that it fits. */
static int load_fitting_binary(FILE *list) {
  PyObject *version = PyDict_GetItemString(PyImport_GetModuleDict(), "torch.version");
  PyObject *variables = version && PyModule_Check(version) ? PyModule_GetDict(version) : NULL;
  const char *names[] = {"__version__", "cuda", "hip", "git_version"};
  char torch[512] = "";
  for (int i = 0; i < 4; i++) append_variable(torch, sizeof torch, variables, names[i]);

  char binary[256], pattern[1024], path[PATH_MAX];
  while (fscanf(list, " %255[^\t]\t%1023[^\n]", binary, pattern) == 2) {
    if (matches(pattern, torch)) {
      path_in_folder(path, binary);
      return dlopen(path, RTLD_NOW) != NULL;
    }
  }
  return 0;
}

/* The dynamic loader holds its lock here. Python code would let another thread take the GIL and
 * then wait for that lock for ever, so the usual case runs none. */
__attribute__((constructor)) static void on_load(void) {
  PyGILState_STATE state = PyGILState_Ensure();
  char caller[64] = "", path[PATH_MAX], module[1024];
  append_variable(caller, sizeof caller, PyEval_GetGlobals(), "__name__");
  if (!strstr(caller, "importlib")) { /* An import goes on to the function below. */
    path_in_folder(path, "load_library.txt");
    FILE *list = fopen(path, "re");
    if (!list || fscanf(list, "%1023s", module) != 1) {
      PyErr_SetFromErrnoWithFilename(PyExc_OSError, path);
    } else if (!load_fitting_binary(list)) {
      /* The import knows the rare cases, and else says what is wrong. ctypes raises that. */
      Py_XDECREF(PyImport_ImportModule(module));
    }
    if (list) fclose(list);
  }
  PyGILState_Release(state);
}

static int run_loader(PyObject *module) {
  char path[PATH_MAX];
  path_in_folder(path, "__init__.py");
  PyObject *machinery = PyImport_ImportModule("importlib.machinery");
  if (!machinery) return -1;
  PyObject *loader = PyObject_CallMethod(machinery, "SourceFileLoader", "NN",
                                         PyModule_GetNameObject(module),
                                         PyUnicode_DecodeFSDefault(path));
  Py_DECREF(machinery);
  if (!loader) return -1;
  PyObject *result = PyObject_CallMethod(loader, "exec_module", "O", module);
  Py_DECREF(loader);
  Py_XDECREF(result);
  return result ? 0 : -1;
}

static PyModuleDef_Slot slots[] = {
    {Py_mod_exec, (void *)run_loader},
#ifdef Py_GIL_DISABLED
    {Py_mod_gil, Py_MOD_GIL_NOT_USED},
#endif
    {0, NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, TEXT(LEAF), NULL, 0, NULL, slots};

PyMODINIT_FUNC INIT_FUNCTION(LEAF)(void) { return PyModuleDef_Init(&definition); }
