/* Preloaded into Oko's processes: at the Nth change to a store, it kills the process or fills the disk. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { NONE, KILL, FULL };

/* Shared with the test, through the file that FAULT_PLAN names. */
static struct { long fault, remaining_changes; char home[1024]; } *plan;

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

__attribute__((constructor)) static void begin(int count, char **words) {
    while (count--) /* it writes to no store, and must not take the blow that is meant for the service */
        if (strstr(words[count], "oko.io.index.worker")) return;

    int file = open(getenv("FAULT_PLAN"), O_RDWR);
    plan = mmap(NULL, sizeof *plan, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);

    /* So that a file's mode binds root too. */
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct held[2];
    syscall(SYS_capget, &header, held);
    held[0].effective &= ~(1 << CAP_DAC_OVERRIDE | 1 << CAP_DAC_READ_SEARCH);
    syscall(SYS_capset, &header, held);
}

static int is_of_a_store(const char *path) {
    if (strncmp(path, plan->home, strlen(plan->home))) return 0;
    path += strlen(plan->home);
    if (strncmp(path, "/.oko/", 6)) return 1;
    const char *stores[] = {"session-role", "oko.db", "ledger.db", "hooks.", "model.json", "created", NULL};
    for (const char **store = stores; *store; store++)
        if (!strncmp(path + 6, *store, strlen(*store))) return 1;
    return 0;
}

static int fails(const char *path, int needs_room) {
    long fault = plan ? __atomic_load_n(&plan->fault, __ATOMIC_SEQ_CST) : NONE; /* once: the test may end it */
    if (fault == NONE || (fault == FULL && !needs_room) || !is_of_a_store(path)) return 0;
    if (__atomic_sub_fetch(&plan->remaining_changes, 1, __ATOMIC_SEQ_CST) > 0) return 0;
    if (fault == KILL) kill(getpid(), SIGKILL);
    errno = ENOSPC;
    return 1;
}

static int fails_on(int file, int needs_room) {
    char link[32], path[2048] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    return readlink(link, path, sizeof path - 1) > 0 && fails(path, needs_room);
}

int open64(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    int mode = va_arg(rest, int);
    va_end(rest);
    return flags & O_CREAT && access(path, F_OK) && fails(path, 1) ? -1 : REAL(open64)(path, flags, mode);
}

ssize_t write(int file, const void *data, size_t size) {
    return fails_on(file, 1) ? -1 : REAL(write)(file, data, size);
}

ssize_t pwrite64(int file, const void *data, size_t size, off64_t at) {
    return fails_on(file, 1) ? -1 : REAL(pwrite64)(file, data, size, at);
}

int mkdir(const char *path, mode_t mode) {
    return access(path, F_OK) && fails(path, 1) ? -1 : REAL(mkdir)(path, mode);
}

int fsync(int file) { return fails_on(file, 0) ? -1 : REAL(fsync)(file); }
int fdatasync(int file) { return fails_on(file, 0) ? -1 : REAL(fdatasync)(file); }
int ftruncate64(int file, off64_t size) { return fails_on(file, 0) ? -1 : REAL(ftruncate64)(file, size); }
int rename(const char *from, const char *to) { return fails(to, 0) ? -1 : REAL(rename)(from, to); }
int unlink(const char *path) { return fails(path, 0) ? -1 : REAL(unlink)(path); }
int rmdir(const char *path) { return fails(path, 0) ? -1 : REAL(rmdir)(path); }
