/* Works out from the config which capabilities binding, serving and reloading need, and drops the
 * others. */
#include "host/privileges.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <libgen.h>
#include <limits.h>
#include <linux/capability.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/log.h"
#include "base/thread.h"
#include "host/user.h"
#include "net/socket.h"
#include "telemetry/access_log.h"

#define CAPABILITY(number) (UINT64_C(1) << (number))
#define TRANSPARENCY (CAPABILITY(CAP_NET_RAW) | CAPABILITY(CAP_NET_ADMIN)) /* either will do */
#define ANY_FILE CAPABILITY(CAP_DAC_OVERRIDE)

struct capabilities {
    uint64_t permitted;
    uint64_t effective;
};

static uint64_t threads_may_keep = UINT64_MAX;

static struct capabilities get_capabilities(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct words[_LINUX_CAPABILITY_U32S_3] = {0};

    syscall(SYS_capget, &header, words);
    return (struct capabilities){(uint64_t)words[1].permitted << 32 | words[0].permitted,
                                 (uint64_t)words[1].effective << 32 | words[0].effective};
}

static bool set_capabilities(struct capabilities wanted)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct words[_LINUX_CAPABILITY_U32S_3] = {
        {(uint32_t)wanted.effective, (uint32_t)wanted.permitted, 0},
        {(uint32_t)(wanted.effective >> 32), (uint32_t)(wanted.permitted >> 32), 0}};

    return syscall(SYS_capset, &header, words) == 0;
}

/* Keeps those of `wanted` that the thread has, and makes them effective. */
static bool keep_capabilities(uint64_t wanted)
{
    uint64_t permitted = get_capabilities().permitted;

    /* CAP_NET_RAW is the lesser of the two that allow transparency. The fast path needs the other.
     */
    if (permitted & CAPABILITY(CAP_NET_RAW) && !(wanted & CAPABILITY(CAP_PERFMON)))
        wanted &= ~CAPABILITY(CAP_NET_ADMIN);
    return !permitted ||
           set_capabilities((struct capabilities){permitted & wanted, permitted & wanted});
}

static uint64_t needed_to_serve(const struct config *config)
{
    uint64_t needed = 0;

    for (size_t index = 0; index < config->all_pools.count; index++) {
        const struct pool_config *pool = config->all_pools.items[index];

        needed |= pool->from_client ? TRANSPARENCY : 0;
        /* Root expects to reach a backend's socket, whoever owns it. */
        for (size_t backend = 0; !config->user.text && backend < pool->backends.count; backend++)
            if (strncmp(pool->backends.items[backend].address.text, "unix:/", strlen("unix:/")) ==
                0)
                needed |= ANY_FILE;
    }
    return needed;
}

static uint64_t needed_to_bind(const struct config *config)
{
    uint64_t needed = CAPABILITY(CAP_NET_BIND_SERVICE);

    for (size_t index = 0; index < config->listeners.count; index++) {
        const struct listener_config *listener = &config->listeners.items[index];

        needed |= listener->original_destination == DESTINATION_TPROXY ? TRANSPARENCY : 0;
        /* A Unix socket's folder, and a stale socket there, may belong to someone else. */
        for (size_t bind = 0; bind < listener->binds.count; bind++)
            if (*config_endpoint(&listener->binds.items[bind]).host == '/')
                needed |= ANY_FILE | CAPABILITY(CAP_FOWNER) |
                          (listener->socket_owner.text ? CAPABILITY(CAP_CHOWN) : 0);
    }
    return needed;
}

static bool become(const struct passwd *entry)
{
    uid_t uid = entry->pw_uid;
    gid_t gid = entry->pw_gid;

    if (getuid() == uid && geteuid() == uid)
        return true;
    return prctl(PR_SET_KEEPCAPS, 1L, 0L, 0L, 0L) == 0 &&
           (entry->pw_name ? initgroups(entry->pw_name, gid) : setgroups(0, NULL)) == 0 &&
           setresgid(gid, gid, gid) == 0 && setresuid(uid, uid, uid) == 0;
}

bool privileges_switch_user(const struct config *config, bool may_inherit_fast_path)
{
    const char *user = config->user.text;
    uint64_t steering = config->steering == STEERING_HASH ? 0 : CAPABILITY(CAP_BPF);
    /* Without CAP_PERFMON, the verifier slows the programs with barriers. */
    uint64_t fast_path =
        config_fast_path_wish(config) || may_inherit_fast_path
            ? CAPABILITY(CAP_BPF) | CAPABILITY(CAP_NET_ADMIN) | CAPABILITY(CAP_PERFMON)
            : 0;
    struct passwd entry;

    if (!user)
        return true;
    if (!user_find(user, &entry)) {
        log_error("user = \"%s\": there is no such user; create it, or give a number", user);
        return false;
    }
    if (become(&entry) &&
        keep_capabilities(needed_to_bind(config) | needed_to_serve(config) | steering | fast_path))
        return true;
    log_error("cannot switch to user %s: %s; start as root, or remove the setting", user,
              strerror(errno));
    return false;
}

static bool is_denied(const char *path, int mode)
{
    return faccessat(AT_FDCWD, path, mode, AT_EACCESS) < 0 && errno == EACCES;
}

static bool is_denied_creating(const char *path)
{
    char folder[PATH_MAX];

    snprintf(folder, sizeof(folder), "%s", path);
    return is_denied(dirname(folder), W_OK | X_OK) || is_denied(path, W_OK);
}

/* CAP_DAC_OVERRIDE if a file that a reload reads or writes is out of reach without it; otherwise
 * 0. */
static uint64_t needed_for_files(const struct config *config, const struct file_list *files)
{
    struct capabilities before = get_capabilities();
    const char *log = config->access_log_location;

    if (!(before.permitted & ANY_FILE) ||
        !set_capabilities((struct capabilities){before.permitted, 0}))
        return 0;
    bool is_needed =
        file_list_next_denied(files, NULL) ||
        (log && access_log_is_file(log) && is_denied_creating(log)) ||
        (strchr(config->admin_location, '/') && is_denied_creating(config->admin_location));
    set_capabilities(before);
    return is_needed ? ANY_FILE : 0;
}

static void confine_thread(void)
{
    keep_capabilities(threads_may_keep);
}

/* The start has read these files as root. That is no error, since a takeover does so too. */
static void warn_of_unreadable(const char *user, const struct file_list *files)
{
    for (const char *path = NULL; (path = file_list_next_denied(files, path));)
        log_warn("user %s cannot read %s, so every reload will fail; let that user read it and "
                 "enter its folders, or apply changes with --takeover",
                 user, path);
}

bool privileges_drop_rest(const struct config *config, const struct file_list *files, bool steers)
{
    uint64_t for_reloads = needed_to_bind(config);

    if (!config->user.text && !config->sandbox)
        return true;
    if (config->user.text)
        for_reloads &= TRANSPARENCY | CAPABILITY(CAP_NET_BIND_SERVICE);
    else
        for_reloads |= needed_for_files(config, files);
    threads_may_keep = needed_to_serve(config);
    thread_set_prelude(confine_thread);
    if (!keep_capabilities(for_reloads | threads_may_keep | (steers ? CAPABILITY(CAP_BPF) : 0))) {
        log_error("cannot give up capabilities: %s", strerror(errno));
        return false;
    }
    if (config->user.text)
        warn_of_unreadable(config->user.text, files);
    return true;
}

bool privileges_suffice(const struct config *config)
{
    bool is_kept = threads_may_keep & TRANSPARENCY;

    if (!(needed_to_serve(config) & TRANSPARENCY) ||
        (is_kept && privileges_may_use_foreign_addresses()))
        return true;
    log_error("source = \"client\" needs CAP_NET_RAW or CAP_NET_ADMIN%s",
              is_kept ? "" : ", which this process has given up; use --takeover");
    return false;
}

bool privileges_may_bind_low_ports(void)
{
    return get_capabilities().effective & CAPABILITY(CAP_NET_BIND_SERVICE);
}

bool privileges_may_skip_bpf_barriers(void)
{
    return get_capabilities().effective & (CAPABILITY(CAP_PERFMON) | CAPABILITY(CAP_SYS_ADMIN));
}

bool privileges_may_use_foreign_addresses(void)
{
    int fd = socket_open(&(union address){.v4 = {.sin_family = AF_INET}});
    bool allowed = socket_set_option(fd, IPPROTO_IP, IP_TRANSPARENT, 1) == 0;

    if (fd >= 0)
        close(fd);
    return allowed;
}
