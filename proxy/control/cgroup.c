#include "control/cgroup.h"

#include <inttypes.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NO_MEMORY_LIMIT (INT64_C(1) << 60) /* v1 shows "none" as a number near 2^63 */

/* One line of /proc/PID/cgroup. `controllers` is empty for v2. */
struct membership {
    const char *controllers;
    const char *path;
};

static FILE *open_in(const char *folder, const char *name)
{
    char path[PATH_MAX];

    if (snprintf(path, sizeof(path), "%s/%s", folder, name) >= (int)sizeof(path))
        return NULL;
    return fopen(path, "re");
}

/* Word 0 or 1 of a file as a number; 0 if it is missing or "max". */
static int64_t read_number(const char *folder, const char *name, int word)
{
    FILE *file = open_in(folder, name);
    char words[2][32] = {"", ""};

    if (!file)
        return 0;
    int count = fscanf(file, "%31s %31s", words[0], words[1]);
    fclose(file);
    return word < count ? strtoll(words[word], NULL, 10) : 0;
}

static void lower_cpus(struct cgroup_limits *limits, int64_t quota, int64_t period)
{
    double cpus = quota > 0 && period > 0 ? (double)quota / (double)period : 0;

    if (cpus > 0 && (limits->cpus == 0 || cpus < limits->cpus))
        limits->cpus = cpus;
}

static void lower_memory(struct cgroup_limits *limits, int64_t memory)
{
    if (memory > 0 && memory < NO_MEMORY_LIMIT && (limits->memory == 0 || memory < limits->memory))
        limits->memory = memory;
}

/* A file that the hierarchy does not have reads as no limit. */
static void read_folder(const char *folder, struct cgroup_limits *limits)
{
    lower_cpus(limits, read_number(folder, "cpu.max", 0), read_number(folder, "cpu.max", 1));
    lower_cpus(limits, read_number(folder, "cpu.cfs_quota_us", 0),
               read_number(folder, "cpu.cfs_period_us", 0));
    lower_memory(limits, read_number(folder, "memory.max", 0));
    lower_memory(limits, read_number(folder, "memory.limit_in_bytes", 0));
}

/* The mount shows the hierarchy from `root` down, which in a container is its own cgroup. */
static void read_ancestry(const char *root, const char *mount_point, const char *path,
                          struct cgroup_limits *limits)
{
    size_t root_length = strcmp(root, "/") == 0 ? 0 : strlen(root);
    const char *below = strncmp(path, root, root_length) == 0 ? path + root_length : "";
    char folder[PATH_MAX];

    if (snprintf(folder, sizeof(folder), "%s%s/", mount_point, below) >= (int)sizeof(folder))
        return;
    for (char *end; (end = strrchr(folder + strlen(mount_point), '/'));) {
        *end = '\0';
        read_folder(folder, limits);
    }
}

/* A v1 mount has among its options its controllers, as in "rw,cpu,cpuacct". */
static bool is_mount_of(const struct membership *membership, const char *type, const char *options)
{
    const char *found = strstr(options, membership->controllers);
    size_t length = strlen(membership->controllers);

    if (length == 0)
        return strcmp(type, "cgroup2") == 0;
    return strcmp(type, "cgroup") == 0 && found && (found[length] == ',' || !found[length]);
}

static void read_membership(const char *proc, const struct membership *membership,
                            struct cgroup_limits *limits)
{
    FILE *mounts = open_in(proc, "mountinfo");
    char *line = NULL;
    size_t size = 0;

    if (!mounts)
        return;
    while (getline(&line, &size, mounts) > 0) {
        char root[1024], mount_point[1024], type[32], options[256];
        const char *rest = strstr(line, " - ");

        if (rest && sscanf(line, "%*s %*s %*s %1023s %1023s", root, mount_point) == 2 &&
            sscanf(rest, " - %31s %*s %255s", type, options) == 2 &&
            is_mount_of(membership, type, options))
            read_ancestry(root, mount_point, membership->path, limits);
    }
    free(line);
    fclose(mounts);
}

struct cgroup_limits cgroup_read_limits(const char *proc)
{
    struct cgroup_limits limits = {0};
    FILE *file = open_in(proc, "cgroup");
    char *line = NULL;
    size_t size = 0;

    if (!file)
        return limits;
    while (getline(&line, &size, file) > 0) {
        struct membership membership;
        char *rest = line;

        strsep(&rest, ":");
        membership.controllers = strsep(&rest, ":");
        membership.path = strsep(&rest, "\n");
        if (membership.path)
            read_membership(proc, &membership, &limits);
    }
    free(line);
    fclose(file);
    return limits;
}
