/* The lists by name. A call that is missing from `always` fails with EPERM in the sandbox. */
#include "host/syscalls.h"

#include <errno.h>
#include <jansson.h>

/* clang-format off */
static const char *const always[] = {
    /* Relaying */
    "accept4", "bind", "close", "connect", "epoll_ctl", "epoll_pwait", "epoll_pwait2", "epoll_wait",
    "fcntl", "getpeername", "getsockname", "getsockopt", "io_uring_enter", "io_uring_register",
    "ioctl", "listen", "pipe2", "poll", "ppoll", "read", "readv", "recvfrom", "recvmsg", "sendmmsg",
    "sendmsg", "sendto", "setsockopt", "shutdown", "socket", "socketpair", "splice", "write",
    "writev",
    /* Reloads: the config, logs, socket files, and steering for a new address */
    "access", "bpf", "chmod", "faccessat", "faccessat2", "fchmodat", "fchownat", "fstat", "getcwd",
    "getdents64", "lchown", "lseek", "lstat", "newfstatat", "openat", "pread64", "readlink",
    "readlinkat", "stat", "statx", "unlink", "unlinkat", "dup", "dup3", "memfd_create",
    /* Memory, time, threads and signals */
    "brk", "capget", "capset", "clock_gettime", "clock_nanosleep", "exit", "exit_group", "futex",
    "getegid", "geteuid", "getgid", "getpid", "getrandom", "gettid", "gettimeofday", "getuid",
    "madvise", "mmap", "mprotect", "mremap", "munmap", "nanosleep", "prctl", "prlimit64",
    "restart_syscall", "rseq", "rt_sigaction", "rt_sigprocmask", "rt_sigreturn", "sched_getaffinity",
    "sched_yield", "set_robust_list", "sysinfo", "tgkill", "timerfd_settime", "uname",
    NULL,
};

static const char *const to_start[] = {
    "arch_prctl", "clone", "clone3", "epoll_create1", "eventfd2", "execve", "io_uring_setup",
    "rename", "renameat", "renameat2", "mkdir", "mkdirat", "fchmod", "rt_sigtimedwait",
    "sched_setaffinity", "seccomp", "set_tid_address", "setgroups", "setresgid", "setresuid",
    "signalfd4", "timerfd_create",
    NULL,
};

/* What runc and crun call under the profile. The process's own filter allows none of them. */
static const char *const by_runtime[] = {
    "chdir", "close_range", "dup2", "fchdir", "fchown", "fstatfs", "getppid", "openat2",
    "pselect6", "select", "setgid", "setsid", "setuid", "sigaltstack", "statfs",
    NULL,
};
/* clang-format on */

const char *const *syscalls_needed(enum syscall_need need)
{
    static const char *const *const lists[] = {always, to_start, by_runtime};

    return lists[need];
}

bool syscalls_print_profile(FILE *output)
{
    json_t *names = json_array();
    bool is_whole = true;

    for (enum syscall_need need = NEEDED_ALWAYS; need <= NEEDED_BY_RUNTIME; need++)
        for (const char *const *name = syscalls_needed(need); *name; name++)
            is_whole &= json_array_append_new(names, json_string(*name)) == 0;
    json_t *profile =
        json_pack("{ss si s[{so ss}]}", "defaultAction", "SCMP_ACT_ERRNO", "defaultErrnoRet",
                  ENOSYS, "syscalls", "names", names, "action", "SCMP_ACT_ALLOW");
    is_whole =
        is_whole && json_dumpf(profile, output, JSON_INDENT(2)) == 0 && fputc('\n', output) != EOF;
    json_decref(profile);
    return is_whole;
}
