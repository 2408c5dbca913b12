/* The default paths of the admin socket: in /run/millrace, in XDG_RUNTIME_DIR, and in a folder of
 * the user's own under /tmp. */
#include "control/socket_path.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "host/user.h"

#define TIMEOUT_S 30
#define SYSTEM_FOLDER "/run/millrace"
#define SYSTEM_SOCKET SYSTEM_FOLDER "/admin.sock"

/* The folders, the preferred one first. */
enum place { PLACE_SYSTEM, PLACE_RUNTIME, PLACE_TEMPORARY, PLACE_COUNT };

/* TMPDIR is not used, since it may differ between the proxy and its clients. */
static void name_folder(enum place place, char folder[PATH_MAX])
{
    if (place == PLACE_TEMPORARY)
        snprintf(folder, PATH_MAX, "/tmp/millrace-%u", getuid());
    else
        snprintf(folder, PATH_MAX, "%s",
                 place == PLACE_SYSTEM ? SYSTEM_FOLDER : getenv("XDG_RUNTIME_DIR") ?: "");
}

static bool address_in(enum place place, const char *folder, union address *address)
{
    char path[PATH_MAX + sizeof("/millrace.sock")];

    snprintf(path, sizeof(path), "%s/%s.sock", folder,
             place == PLACE_RUNTIME ? "millrace" : "admin");
    return *folder == '/' && address_from_path(address, path);
}

/* Anyone can create a name in /tmp, and could then pose as the proxy or replace its socket. */
static bool is_trusted(enum place place, const char *folder)
{
    struct stat status;

    return place != PLACE_TEMPORARY ||
           (lstat(folder, &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == getuid() &&
            !(status.st_mode & (S_IWGRP | S_IWOTH)));
}

static int connect_to(const union address *address)
{
    struct timeval timeout = {.tv_sec = TIMEOUT_S};
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

    if (fd < 0)
        return -errno;
    if (setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout)) == 0 &&
        setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout)) == 0 &&
        connect(fd, &address->any, address_length(address)) == 0)
        return fd;
    int error = -errno;
    close(fd);
    return error;
}

/* Gives the folder to `user`, who may be root, unless an instance runs there or it is somebody's
 * own. The sticky bit marks a folder that a start has given away, and the next may take back. */
static void make_system_folder(const struct passwd *user)
{
    struct stat status;
    union address address;

    mkdir(SYSTEM_FOLDER, 0755);
    if (lstat(SYSTEM_FOLDER, &status) < 0 || !S_ISDIR(status.st_mode) ||
        status.st_mode & (S_IWGRP | S_IWOTH) || status.st_uid == user->pw_uid ||
        (status.st_uid != 0 && !(status.st_mode & S_ISVTX)))
        return;
    address_from_path(&address, SYSTEM_SOCKET);
    int fd = connect_to(&address);
    if (fd >= 0)
        close(fd);
    if ((fd != -ENOENT && fd != -ECONNREFUSED) ||
        lchown(SYSTEM_FOLDER, user->pw_uid, user->pw_gid) < 0)
        return;
    chmod(SYSTEM_FOLDER, S_ISVTX | (status.st_mode & ACCESSPERMS));
    unlink(SYSTEM_SOCKET); /* the new owner could not tell that it is stale */
}

void admin_make_default_folder(const char *user)
{
    struct passwd entry = {.pw_uid = getuid(), .pw_gid = getgid()};
    union address address;
    char folder[PATH_MAX];

    if (user && !user_find(user, &entry))
        return;
    if (getuid() == 0)
        make_system_folder(&entry);
    name_folder(PLACE_TEMPORARY, folder);
    if (entry.pw_uid == getuid() && !admin_find_default(&address))
        mkdir(folder, 0700);
}

bool admin_find_default(union address *address)
{
    char folder[PATH_MAX];

    for (enum place place = 0; place < PLACE_COUNT; place++) {
        name_folder(place, folder);
        if (address_in(place, folder, address) && is_trusted(place, folder) &&
            access(folder, W_OK | X_OK) == 0)
            return true;
    }
    return false;
}

bool admin_is_default(const union address *address)
{
    union address known;
    char folder[PATH_MAX];

    for (enum place place = 0; place < PLACE_COUNT; place++) {
        name_folder(place, folder);
        if (address_in(place, folder, &known) && address_equal(&known, address))
            return true;
    }
    return false;
}

int admin_connect(const char *path)
{
    union address address;
    char folder[PATH_MAX];
    int fd = -ENOENT;

    if (strcmp(path, "auto") != 0)
        return address_from_path(&address, path) ? connect_to(&address) : -ENAMETOOLONG;
    for (enum place place = 0; fd < 0 && place < PLACE_COUNT; place++) {
        name_folder(place, folder);
        int result = address_in(place, folder, &address) && is_trusted(place, folder)
                         ? connect_to(&address)
                         : -ENOENT;
        if (result != -ENOENT)
            fd = result;
    }
    return fd;
}
