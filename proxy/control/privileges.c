#include "control/privileges.h"

#include <errno.h>
#include <grp.h>
#include <linux/capability.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/log.h"

#define FIRST_UNPRIVILEGED_PORT 1024
#define CAPABILITY(number) (UINT64_C(1) << (number))

static uint64_t needed_capabilities(const struct config *config)
{
    uint64_t needed = config->steering == STEERING_HASH ? 0 : CAPABILITY(CAP_BPF);

    for (size_t index = 0; index < config->listeners.count; index++) {
        const struct listener_config *listener = &config->listeners.items[index];

        for (size_t bind = 0; bind < listener->binds.count; bind++)
            if (config_endpoint(&listener->binds.items[bind].address).port <
                FIRST_UNPRIVILEGED_PORT)
                needed |= CAPABILITY(CAP_NET_BIND_SERVICE);
    }
    return needed;
}

/* Keeps those of `wanted` that the thread has, and makes them effective. */
static bool keep_capabilities(uint64_t wanted)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct words[_LINUX_CAPABILITY_U32S_3] = {0};

    if (syscall(SYS_capget, &header, words) < 0)
        return false;
    for (size_t word = 0; word < ARRAY_SIZE(words); word++) {
        uint32_t kept = words[word].permitted & (uint32_t)(wanted >> 32 * word);

        words[word] = (struct __user_cap_data_struct){.effective = kept, .permitted = kept};
    }
    return syscall(SYS_capset, &header, words) == 0;
}

/* A number without an account, as in an image with no passwd file, is also its own group. */
static bool find_user(const char *user, struct passwd *account)
{
    char *end;
    unsigned long number = strtoul(user, &end, 10);
    bool numeric = !*end && number < UINT32_MAX;
    const struct passwd *found = numeric ? getpwuid((uid_t)number) : getpwnam(user);

    *account = found ? *found : (struct passwd){.pw_uid = (uid_t)number, .pw_gid = (gid_t)number};
    return found || numeric;
}

static bool become(const struct passwd *account)
{
    uid_t uid = account->pw_uid;
    gid_t gid = account->pw_gid;

    if (getuid() == uid && geteuid() == uid)
        return true;
    return prctl(PR_SET_KEEPCAPS, 1L, 0L, 0L, 0L) == 0 &&
           (account->pw_name ? initgroups(account->pw_name, gid) : setgroups(0, NULL)) == 0 &&
           setresgid(gid, gid, gid) == 0 && setresuid(uid, uid, uid) == 0;
}

bool privileges_switch_user(const struct config *config)
{
    const char *user = config->user.text;
    struct passwd account;

    if (!user)
        return true;
    if (!find_user(user, &account)) {
        log_error("user = \"%s\": there is no such user; create it, or give a number", user);
        return false;
    }
    if (become(&account) && keep_capabilities(needed_capabilities(config)))
        return true;
    log_error("cannot switch to user %s: %s; start as root, or remove the setting", user,
              strerror(errno));
    return false;
}

bool privileges_drop_rest(const struct config *config)
{
    if (!config->user.text || keep_capabilities(0))
        return true;
    log_error("cannot give up capabilities: %s", strerror(errno));
    return false;
}
