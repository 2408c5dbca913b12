#pragma once

#include <stdint.h>

/* The tightest limits of this process's cgroups and their ancestors, v1 or v2. 0 means none. */
struct cgroup_limits {
    double cpus;
    int64_t memory;
};

/* `proc` is the process's folder in /proc. */
struct cgroup_limits cgroup_read_limits(const char *proc);
