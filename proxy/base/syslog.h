/* Sends messages to the local syslog socket, which the journal also serves. syslog(3) would not
 * tell of a lost message, and its lock would let one log hold up the other. */
#pragma once

#include <stddef.h>

#define SYSLOG_PATH "/dev/log"

/* The severities of RFC 5424 that are in use. */
enum syslog_severity { SYSLOG_ERROR = 3, SYSLOG_WARNING = 4, SYSLOG_INFO = 6, SYSLOG_DEBUG = 7 };

/* The facilities to choose from, ended by NULL. */
extern const char *const syslog_facility_names[];

/* Sets the facility of all messages, by its index in those names. */
void syslog_set_facility(size_t index);
/* Opens a socket for syslog_send(). Returns the descriptor, or a negative errno. */
int syslog_open(void);
/* Tries whether something listens at SYSLOG_PATH, and sends nothing. Returns 0 or a negative
 * errno. */
int syslog_probe(void);
/* Sends one message under that program name. Blocks while the receiver's queue is full. Returns 0
 * or a negative errno. */
int syslog_send(int fd, const char *tag, enum syslog_severity severity, const char *message,
                size_t length);
