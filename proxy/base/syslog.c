/* The socket is never connected, so messages find a syslog daemon that has restarted. They carry no
 * time: the receiver stamps them. */
#include "base/syslog.h"

#include <errno.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define FACILITY_DAEMON 3
#define FACILITY_LOCAL0 16
#define SEVERITIES 8

const char *const syslog_facility_names[] = {"daemon", "local0", "local1", "local2", "local3",
                                             "local4", "local5", "local6", "local7", NULL};

static struct sockaddr_un receiver = {AF_UNIX, SYSLOG_PATH};
static _Atomic int facility = FACILITY_DAEMON;

void syslog_set_facility(size_t index)
{
    facility = index == 0 ? FACILITY_DAEMON : FACILITY_LOCAL0 + (int)index - 1;
}

int syslog_open(void)
{
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    return fd < 0 ? -errno : fd;
}

int syslog_probe(void)
{
    int fd = syslog_open();

    if (fd < 0)
        return fd;
    int error = connect(fd, (const struct sockaddr *)&receiver, sizeof(receiver)) < 0 ? -errno : 0;
    close(fd);
    return error;
}

int syslog_send(int fd, const char *tag, enum syslog_severity severity, const char *message,
                size_t length)
{
    char header[64];
    int header_length =
        snprintf(header, sizeof(header), "<%d>%s[%d]: ", facility * SEVERITIES + (int)severity, tag,
                 getpid());
    struct iovec parts[] = {{header, (size_t)header_length}, {(void *)(uintptr_t)message, length}};
    struct msghdr datagram = {&receiver, sizeof(receiver), .msg_iov = parts, .msg_iovlen = 2};

    return TEMP_FAILURE_RETRY(sendmsg(fd, &datagram, MSG_NOSIGNAL)) < 0 ? -errno : 0;
}
