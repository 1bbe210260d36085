// A Windows program that hands its own name and arguments to tools.py, which runs outside Wine.
// PYTHON and SCRIPT are given when it is compiled.
#include <fcntl.h>
#include <io.h>
#include <stdio.h>
#include <windows.h>

typedef LONG(WINAPI* Spawn)(const char* const arguments[], int wait);
typedef char*(CDECL* UnixName)(const WCHAR* path);

static void add(FILE* request, const WCHAR* text) {
  fwrite(text, sizeof(WCHAR), wcslen(text) + 1, request);
}

// The script cannot write to Wine's pipes, so it answers in files.
static void pass_on(const WCHAR* request, const WCHAR* ending, FILE* stream) {
  WCHAR path[MAX_PATH + 8];
  char piece[65536];
  size_t size;
  FILE* answer = _wfopen(wcscat(wcscpy(path, request), ending), L"rb");
  if (!answer) return;
  _setmode(_fileno(stream), _O_BINARY);
  while ((size = fread(piece, 1, sizeof piece, answer))) fwrite(piece, 1, size, stream);
  fclose(answer);
  DeleteFileW(path);
}

int wmain(int count, WCHAR** arguments, WCHAR** variables) {
  static WCHAR text[32768];
  WCHAR path[MAX_PATH];
  GetTempPathW(MAX_PATH, text);
  GetTempFileNameW(text, L"cl", 0, path);

  FILE* request = _wfopen(path, L"wb");
  for (WCHAR** variable = variables; *variable; ++variable) add(request, *variable);
  add(request, L"");
  GetCurrentDirectoryW(32768, text);
  add(request, text);
  GetModuleFileNameW(NULL, text, 32768);
  add(request, text);
  for (int i = 1; i < count; ++i) add(request, arguments[i]);
  fclose(request);

  Spawn spawn = (Spawn)GetProcAddress(GetModuleHandleA("ntdll"), "__wine_unix_spawnvp");
  UnixName unix_name =
      (UnixName)GetProcAddress(GetModuleHandleA("kernel32"), "wine_get_unix_file_name");
  const char* command[] = {PYTHON, "-ISE", SCRIPT, unix_name(path), NULL};
  LONG status = spawn(command, TRUE);
  pass_on(path, L".err", stderr);
  pass_on(path, L".out", stdout);
  DeleteFileW(path);
  return status;
}
