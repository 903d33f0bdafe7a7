/* A library for LD_PRELOAD that makes the disk slow, or kills the process at a chosen step.
 *
 *   FSYNC_DELAY_MS   Each fsync takes this much longer.
 *   KILL_AT_STEP     The process is killed just before its Nth fsync, rename or removal of a file.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#define REAL(function) ((typeof(&function))dlsym(RTLD_NEXT, #function))

static int setting(const char *name) {
    const char *value = getenv(name);
    return value ? atoi(value) : 0;
}

static void count_step(void) {
    static atomic_int steps;
    if (++steps == setting("KILL_AT_STEP")) {
        raise(SIGKILL);
    }
}

int fsync(int file) {
    count_step();
    usleep(1000 * setting("FSYNC_DELAY_MS"));
    return REAL(fsync)(file);
}

int fdatasync(int file) {
    return fsync(file);
}

int rename(const char *from, const char *to) {
    count_step();
    return REAL(rename)(from, to);
}

int unlinkat(int folder, const char *name, int flags) {
    count_step();
    return REAL(unlinkat)(folder, name, flags);
}
