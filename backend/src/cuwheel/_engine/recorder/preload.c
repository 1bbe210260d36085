// Log what a program asks of the file system, the environment and the clock.
//
// The loader puts this library before libc (LD_PRELOAD) in every program that a step starts. Each
// function here notes the call and then does what libc would. log.py reads the notes. A note is:
//
//   action TAB program TAB kind TAB signature TAB name NUL
//
// Once started it changes no state and takes no lock, so it is safe in threads, after fork and inside malloc.

#undef _FORTIFY_SOURCE
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <link.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LOG_VARIABLE "_CUWHEEL_LOG"

enum action {
  LOOK = 'o',     // opened for reading, or asked about
  LIBRARY = 'b',  // sought by the loader, by its bare name
  ON_LIBRARY_PATH = 'B',  // looked at by the loader, for LD_LIBRARY_PATH
  LIST = 'l',     // listed, as a folder
  RESOLVE = 'r',  // asked for its real path
  WRITE = 'w',
  EXECUTE = 'x',
  START = 'S',    // runs with this library in it
  SCRIPT = 'i',   // interprets a script, which may read any variable unseen
  SEARCH = 'p',   // looked for on PATH
  VARIABLE = 'v',
  CLOCK = 't',
  CONNECT = 'n',
  ESCAPE = 'e',   // started without this library
  WALK = 'W',     // has libc walk through folders, unseen
};

static char *value_in(char *const *variables, const char *name) {
  size_t length = strlen(name);
  for (; variables && *variables; variables++)
    if (!strncmp(*variables, name, length) && (*variables)[length] == '=')
      return *variables + length + 1;
  return NULL;
}

// For a program that clears its variables, as `env -i` does.
static char first_log[PATH_MAX];

// The log is opened for each note, since programs close and reuse descriptors as they please.
static void note(char action, const char *status, const char *folder, const char *name) {
  const char *log = value_in(environ, LOG_VARIABLE) ?: first_log;
  if (!*log) return;
  int saved = errno;
  char text[2 * PATH_MAX + 256];
  int length = snprintf(text, sizeof text, "%c\t%.32s\t%s\t%s%.4095s", action,
                        program_invocation_short_name, status, folder, name);
  int file = syscall(SYS_openat, AT_FDCWD, log, O_WRONLY | O_APPEND | O_CLOEXEC);
  // A step whose notes are incomplete must not be believed, and one with no log is not.
  if (syscall(SYS_write, file, text, length + 1) != length + 1)
    syscall(SYS_unlinkat, AT_FDCWD, log, 0);
  syscall(SYS_close, file);
  errno = saved;
}

static void note_word(char action, const char *word) { note(action, "-\t", "", word); }

// Note a path in full, with the file that is there at this moment.
static void note_path(char action, int at, const char *path) {
  if (!path || !*path) return;
  int saved = errno;
  char folder[PATH_MAX + 1] = "", status[128] = "-\t";
  if (!strncmp(path, "/proc/self/cwd/", 15) && path[15]) path += 15, at = AT_FDCWD;
  if (*path != '/') {
    char link[32];
    snprintf(link, sizeof link, "/proc/self/fd/%d", at);
    long length = at == AT_FDCWD ? syscall(SYS_getcwd, folder, PATH_MAX) - 1
                                 : syscall(SYS_readlinkat, AT_FDCWD, link, folder, PATH_MAX - 1);
    if (length > 0) strcpy(folder + length, "/");
  }
  struct stat s;
  if (!syscall(SYS_newfstatat, at, path, &s, 0)) {
    char kind = S_ISREG(s.st_mode) ? 'f' : S_ISDIR(s.st_mode) ? 'd' : S_ISFIFO(s.st_mode) ? 'p' : 'o';
    snprintf(status, sizeof status, "%c\t%lu %lu %ld %ld %ld", kind, (unsigned long)s.st_dev,
             (unsigned long)s.st_ino, (long)s.st_size,
             s.st_mtim.tv_sec * 1000000000L + s.st_mtim.tv_nsec,
             s.st_ctim.tv_sec * 1000000000L + s.st_ctim.tv_nsec);
  }
  note(action, status, folder, path);
  errno = saved;
}

// Define the function that programs know as `name`, whatever libc's headers declare for it.
#define REPLACE(type, name, parameters)         \
  type own_##name parameters __asm__(#name);    \
  type own_##name parameters

// Every argument here is a number or a pointer, so six registers pass any of them on.
#define ANY_ARGUMENTS (long a, long b, long c, long d, long e, long f)
#define LIBC(name) ((long (*) ANY_ARGUMENTS)dlsym(RTLD_NEXT, #name))
#define BEFORE_LIBC(name, noting)     \
  REPLACE(long, name, ANY_ARGUMENTS) { \
    noting;                            \
    return LIBC(name)(a, b, c, d, e, f); \
  }
// An allocator may call these while it starts, when dlsym cannot be called.
#define BEFORE_KERNEL(name, noting, ...) \
  REPLACE(long, name, ANY_ARGUMENTS) {   \
    noting;                              \
    return syscall(__VA_ARGS__);         \
  }
#define TEXT(argument) ((const char *)(argument))

// ---- Files

static void note_open(int at, const char *path, int flags) {
  int writes = (flags & O_ACCMODE) != O_RDONLY;
  if (writes) note_path(WRITE, at, path);
  if (!writes || ((flags & O_ACCMODE) == O_RDWR && !(flags & O_TRUNC)))
    note_path(flags & O_DIRECTORY ? LIST : LOOK, at, path);
}

static void note_fopen(const char *path, const char *mode) {
  int flags = strchr(mode, '+') ? O_RDWR : *mode == 'r' ? O_RDONLY : O_WRONLY;
  note_open(AT_FDCWD, path, flags | (*mode == 'w' ? O_TRUNC : 0));
}

#define OPEN(name) BEFORE_KERNEL(name, note_open(AT_FDCWD, TEXT(a), b), SYS_openat, AT_FDCWD, a, b, c)
#define OPENAT(name) BEFORE_KERNEL(name, note_open(a, TEXT(b), c), SYS_openat, a, b, c, d)
#define FOPEN(name) BEFORE_LIBC(name, note_fopen(TEXT(a), TEXT(b)))
OPEN(open) OPEN(open64) OPEN(__open_2) OPEN(__open64_2)
OPENAT(openat) OPENAT(openat64) OPENAT(__openat_2) OPENAT(__openat64_2)
FOPEN(fopen) FOPEN(fopen64) FOPEN(freopen) FOPEN(freopen64)

// ptxas copies each source's date into line information, so a fresh checkout would give other code.
// To its readers, 0 means that the date is not known.
static long undated(long failed, long status) {
  if (!failed && !strcmp(program_invocation_short_name, "ptxas"))
    ((struct stat *)status)->st_mtim = (struct timespec){0};
  return failed;
}

// Programs that were linked before glibc 2.33 call the forms with an x, which take a version first.
#define STATUS(name, at, path, result, flags)                                 \
  REPLACE(long, name, ANY_ARGUMENTS) {                                        \
    note_path(LOOK, at, TEXT(path));                                          \
    return undated(syscall(SYS_newfstatat, at, path, result, flags), result); \
  }
#define STATUSES(bits)                                      \
  STATUS(stat##bits, AT_FDCWD, a, b, 0)                     \
  STATUS(lstat##bits, AT_FDCWD, a, b, AT_SYMLINK_NOFOLLOW)  \
  STATUS(fstatat##bits, a, b, c, d)                         \
  STATUS(__xstat##bits, AT_FDCWD, b, c, 0)                  \
  STATUS(__lxstat##bits, AT_FDCWD, b, c, AT_SYMLINK_NOFOLLOW) \
  STATUS(__fxstatat##bits, b, c, d, e)
STATUSES() STATUSES(64)
BEFORE_LIBC(statx, note_path(LOOK, a, TEXT(b)))

#define ON_PATH(name, action) BEFORE_LIBC(name, note_path(action, AT_FDCWD, TEXT(a)))
BEFORE_KERNEL(access, note_path(LOOK, AT_FDCWD, TEXT(a)), SYS_faccessat, AT_FDCWD, a, b)
BEFORE_LIBC(faccessat, note_path(LOOK, a, TEXT(b)))
ON_PATH(eaccess, LOOK) ON_PATH(euidaccess, LOOK)
ON_PATH(statfs, LOOK) ON_PATH(statfs64, LOOK) ON_PATH(statvfs, LOOK) ON_PATH(statvfs64, LOOK)
ON_PATH(opendir, LIST) ON_PATH(scandir, LIST) ON_PATH(scandir64, LIST)
ON_PATH(chdir, RESOLVE) ON_PATH(canonicalize_file_name, RESOLVE) ON_PATH(__realpath_chk, RESOLVE)
ON_PATH(__readlink_chk, RESOLVE) ON_PATH(mkdir, WRITE) ON_PATH(creat, WRITE) ON_PATH(creat64, WRITE)
BEFORE_KERNEL(readlink, note_path(RESOLVE, AT_FDCWD, TEXT(a)), SYS_readlinkat, AT_FDCWD, a, b, c)
BEFORE_KERNEL(readlinkat, note_path(RESOLVE, a, TEXT(b)), SYS_readlinkat, a, b, c, d)

// dlsym may give realpath's oldest version, which refuses a null buffer.
REPLACE(long, realpath, ANY_ARGUMENTS) {
  note_path(RESOLVE, AT_FDCWD, TEXT(a));
  return b ? LIBC(realpath)(a, b, c, d, e, f) : LIBC(canonicalize_file_name)(a, b, c, d, e, f);
}

// libc reads the folders for these with calls of its own.
#define WALKS(name) BEFORE_LIBC(name, note_word(WALK, #name))
WALKS(ftw) WALKS(ftw64) WALKS(nftw) WALKS(nftw64) WALKS(fts_open) WALKS(fts64_open)
WALKS(wordexp)

static void note_glob(const char *pattern) {
  char folder[PATH_MAX];
  const char *slash = strrchr(pattern, '/');
  snprintf(folder, sizeof folder, "%.*s", slash ? (int)(slash - pattern) + 1 : 1, slash ? pattern : ".");
  if (strpbrk(folder, "*?[{~")) note_word(WALK, "glob");
  else note_path(LIST, AT_FDCWD, folder);
}

// Since glibc 2.27, glob calls one more of a program's own functions, which older programs lack.
static void *libc_glob(const char *name, int flags) {
  void *oldest = NULL;
#ifdef __GLIBC__
  if (flags & GLOB_ALTDIRFUNC)
    oldest = dlvsym(RTLD_NEXT, name, "GLIBC_2.2.5") ?: dlvsym(RTLD_NEXT, name, "GLIBC_2.17");
#endif
  return oldest ?: dlsym(RTLD_NEXT, name);
}

#define GLOB(name)                                                          \
  REPLACE(long, name, ANY_ARGUMENTS) {                                      \
    note_glob(TEXT(a));                                                     \
    return ((long (*) ANY_ARGUMENTS)libc_glob(#name, b))(a, b, c, d, e, f); \
  }
GLOB(glob) GLOB(glob64)

// ---- Users and groups

// libc reads these files with calls of its own. bash asks for its user wherever SHELL is not set.
static void note_database(const char *path) {
  note_path(LOOK, AT_FDCWD, "/etc/nsswitch.conf");
  note_path(LOOK, AT_FDCWD, path);
}

#define LOOKUP(name, path) \
  BEFORE_LIBC(name, note_database(path)) BEFORE_LIBC(name##_r, note_database(path))
LOOKUP(getpwuid, "/etc/passwd") LOOKUP(getpwnam, "/etc/passwd") LOOKUP(getpwent, "/etc/passwd")
LOOKUP(getgrgid, "/etc/group") LOOKUP(getgrnam, "/etc/group") LOOKUP(getgrent, "/etc/group")
BEFORE_LIBC(getgrouplist, note_database("/etc/group"))

// ---- Variables, the clock and the network

REPLACE(char *, getenv, (const char *name)) {
  note_word(VARIABLE, name);
  return value_in(environ, name);
}
REPLACE(char *, secure_getenv, (const char *name)) { return own_getenv(name); }

// Every compiler times itself. But only one that puts a date into its output asks for local time.
#define CALENDAR(name) BEFORE_LIBC(name, note_word(CLOCK, ""))
CALENDAR(localtime) CALENDAR(localtime_r) CALENDAR(ctime) CALENDAR(ctime_r)
// To look up a host, libc may connect to a name server with calls of its own.
#define NETWORK(name) BEFORE_LIBC(name, note_word(CONNECT, ""))
NETWORK(connect) NETWORK(getaddrinfo) NETWORK(gethostbyname) NETWORK(gethostbyname_r)

// ---- Other programs

static void note_environment(const char *program, char *const *variables) {
  const char *preload = value_in(variables, "LD_PRELOAD");
  if (!value_in(variables, LOG_VARIABLE) || !preload || !*preload) note_word(ESCAPE, program);
}

static void note_program(const char *path, char *const *variables) {
  note_environment(path, variables);
  note_path(EXECUTE, AT_FDCWD, path);
}

// libc searches PATH with calls of its own, which no library can come between.
static void note_search(const char *name, char *const *variables) {
  if (strchr(name, '/')) return note_program(name, variables);
  note_word(SEARCH, name);
  const char *folder = value_in(environ, "PATH") ?: "/bin:/usr/bin";
  for (;; folder++) {
    char path[PATH_MAX];
    int length = strcspn(folder, ":");
    snprintf(path, sizeof path, "%.*s%s%s", length, folder, length ? "/" : "", name);
    if (!syscall(SYS_faccessat, AT_FDCWD, path, X_OK)) return note_program(path, variables);
    note_path(LOOK, AT_FDCWD, path);
    if (!*(folder += length)) return;
  }
}

#define LIST_OF(argument) ((char *const *)(argument))
BEFORE_KERNEL(execve, note_program(TEXT(a), LIST_OF(c)), SYS_execve, a, b, c)
BEFORE_KERNEL(execv, note_program(TEXT(a), environ), SYS_execve, a, b, environ)
BEFORE_LIBC(posix_spawn, note_program(TEXT(b), LIST_OF(f)))
BEFORE_LIBC(posix_spawnp, note_search(TEXT(b), LIST_OF(f)))
BEFORE_LIBC(system, note_program("/bin/sh", environ))
BEFORE_LIBC(popen, note_program("/bin/sh", environ))
BEFORE_LIBC(fexecve, note_word(ESCAPE, "a program"))

// Found in advance: after a fork, another thread may have left dlsym's lock held.
static long (*libc_execvpe) ANY_ARGUMENTS;

REPLACE(long, execvpe, ANY_ARGUMENTS) {
  note_search(TEXT(a), LIST_OF(c));
  return libc_execvpe(a, b, c, d, e, f);
}
REPLACE(long, execvp, ANY_ARGUMENTS) { return own_execvpe(a, b, (long)environ, d, e, f); }

#define WITH_LISTED_WORDS(name, execute, variables)                       \
  REPLACE(long, name, (const char *program, ...)) {                       \
    va_list words;                                                        \
    size_t count = 1;                                                     \
    va_start(words, program);                                             \
    while (va_arg(words, char *)) count++;                                \
    va_end(words);                                                        \
    char *list[count];                                                    \
    va_start(words, program);                                             \
    for (size_t i = 0; i < count; i++) list[i] = va_arg(words, char *);   \
    return execute((long)program, (long)list, (long)(variables), 0, 0, 0); \
  }
WITH_LISTED_WORDS(execl, own_execve, environ)
WITH_LISTED_WORDS(execle, own_execve, va_arg(words, char **))
WITH_LISTED_WORDS(execlp, own_execvpe, environ)

// ---- The start of a program

static int note_library(struct dl_phdr_info *library, size_t size, void *unused) {
  if (strchr(library->dlpi_name, '/')) note_path(LOOK, AT_FDCWD, library->dlpi_name);
  return 0;
}

// Where no auditor hears of them, plug-ins are noted before they go.
BEFORE_LIBC(dlclose, dl_iterate_phdr(note_library, NULL))

// Note a folder of the loader's, with those below it that hold libraries for certain processors.
static void note_library_folder(char action, const char *folder, int length) {
  static const char *const below[] = {"", "/glibc-hwcaps", "/tls", "/haswell", "/avx512_1",
                                      "/x86_64", "/aarch64", "/atomics", NULL};
  for (const char *const *each = below; *each; each++) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%.*s%s", length ?: 1, length ? folder : ".", *each);
    note_path(action, AT_FDCWD, path);
  }
}

static int is_on_library_path(const char *folder) {
  for (const char *entry = value_in(environ, "LD_LIBRARY_PATH"); entry && *entry;) {
    size_t whole = strcspn(entry, ":"), length = whole;
    while (length > 1 && entry[length - 1] == '/') length--;
    if (strlen(folder) == length && !strncmp(folder, entry, length)) return 1;
    entry += whole + (entry[whole] == ':');
  }
  return 0;
}

// The loader learns which folders are absent before any library can listen, and asks no more.
static void note_library_folders(void) {
  for (const char *folder = value_in(environ, "LD_LIBRARY_PATH"); folder && *folder;) {
    int length = strcspn(folder, ":");
    note_library_folder(ON_LIBRARY_PATH, folder, length);
    folder += length;
    if (*folder && !*++folder) note_library_folder(ON_LIBRARY_PATH, "", 0);
  }
#ifdef __GLIBC__
  Dl_serinfo size;
  if (dlinfo(_r_debug.r_map, RTLD_DI_SERINFOSIZE, &size)) return;
  Dl_serinfo *search = __builtin_alloca(size.dls_size);
  search->dls_size = size.dls_size, search->dls_cnt = size.dls_cnt;
  if (dlinfo(_r_debug.r_map, RTLD_DI_SERINFO, search)) return;
  for (unsigned i = 0; i < search->dls_cnt; i++) {
    const char *folder = search->dls_serpath[i].dls_name;
    if (!is_on_library_path(folder)) note_library_folder(LOOK, folder, strlen(folder));
  }
#endif
}

// A shell takes its variables without getenv. Those that `sh -c` can use are in its command.
static void note_variables_in(const char *command) {
  while ((command = strchr(command, '$'))) {
    char name[256];
    command += 1 + strspn(command + 1, "{#");
    if (sscanf(command, "%255[A-Za-z0-9_]", name) == 1) note_word(VARIABLE, name);
  }
}

static int is_interpreter(const char *name) {
  static const char *const known[] = {"sh", "bash", "dash", "ksh", "zsh", "perl", "python", NULL};
  size_t length = strcspn(name, "0123456789");
  for (const char *const *each = known; *each; each++)
    if (strlen(*each) == length && !strncmp(*each, name, length)) return 1;
  return 0;
}

// The loader keeps an auditor apart, as a second copy of this library.
static int is_auditor(void) {
#ifdef __GLIBC__
  for (struct link_map *each = _r_debug.r_map; each; each = each->l_next)
    if (each->l_ld == _DYNAMIC) return 0;
  return 1;
#else
  return 0;
#endif
}

__attribute__((constructor)) static void start(int count, char **words) {
#ifndef __GLIBC__
  count = 0;  // No other libc gives a constructor the program's arguments.
#endif
  if (is_auditor()) return;
  snprintf(first_log, sizeof first_log, "%s", value_in(environ, LOG_VARIABLE) ?: "");
  libc_execvpe = LIBC(execvpe);
  const char *started = TEXT(getauxval(AT_EXECFN));
  note_path(START, AT_FDCWD, started);
  dl_iterate_phdr(note_library, NULL);
  note_library_folders();

  // Where a script was started, the program that runs is the one that its first line names.
  char running[PATH_MAX] = "";
  struct stat one, other;
  syscall(SYS_readlinkat, AT_FDCWD, "/proc/self/exe", running, sizeof running - 1);
  if (!syscall(SYS_newfstatat, AT_FDCWD, started, &one, 0) &&
      !syscall(SYS_newfstatat, AT_FDCWD, running, &other, 0) && one.st_ino != other.st_ino) {
    note_path(LOOK, AT_FDCWD, running);
    note_word(SCRIPT, started);
  } else if (count > 2 && !strcmp(program_invocation_short_name, "sh") && !strcmp(words[1], "-c")) {
    note_variables_in(words[count > 3 && !strcmp(words[2], "--") ? 3 : 2]);
  } else if (is_interpreter(program_invocation_short_name)) {
    note_word(SCRIPT, started);
  }
}

__attribute__((destructor)) static void end(void) {
  if (!is_auditor()) dl_iterate_phdr(note_library, NULL);
}

#ifdef __GLIBC__
// As an auditor (LD_AUDIT), this library also hears where the loader looks for libraries.
// On Arm the loader takes no version but its own, and la_objsearch is the same in all.
unsigned la_version(unsigned version) { return version; }

char *la_objsearch(const char *name, uintptr_t *cookie, unsigned origin) {
  const char *slash = strrchr(name, '/');
  char action = origin == LA_SER_LIBPATH ? ON_LIBRARY_PATH : LOOK;
  if (slash || origin != LA_SER_ORIG) note_path(action, AT_FDCWD, name);
  else note_word(LIBRARY, name);
  if (slash) {  // The loader tries no other library in a folder that it has found absent.
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%.*s", (int)(slash - name), name);
    note_path(action, AT_FDCWD, folder);
  }
  return (char *)name;
}
#endif
