/* TLS for the load generator's sockets: version 1.3, with AES-128-GCM and X25519. As on a plain
 * socket, each call reads or writes once, however many records that makes. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#define CIPHER_MOST_READ (256 * 1024)

struct cipher;

/* Chooses who speaks TLS, and exits on an unknown `kind`. No write is longer than `most_written`.
 *
 *   ecdsa, rsa  the clients, with full handshakes that a key of that type must sign
 *   resumed     the same as ecdsa, but each client must resume an earlier one's session, if any
 *   origin      the backend, with the certificate and key in the file that $BACKEND_PEM names
 */
void cipher_set_up(const char *kind, size_t most_written);

/* Starts the handshake, on a socket that has connected. Returns NULL if that side is plain. */
struct cipher *cipher_open(int fd, bool is_client);
/* Sends close_notify if the stream was whole, and frees the cipher, which may be NULL. */
void cipher_close(struct cipher *cipher, bool is_whole);

/* Like send(). After EAGAIN, the next call must be for the same bytes. */
ssize_t cipher_send(struct cipher *cipher, const char *data, size_t length);
/* Like recv(), but 0 means close_notify, and a FIN without that is an error. */
ssize_t cipher_receive(struct cipher *cipher, char data[CIPHER_MOST_READ]);

/* Whether sending waits for the other side's handshake rather than for room. False for NULL. */
bool cipher_awaits_handshake(const struct cipher *cipher);
/* Whether close_notify has come, which the socket will not signal again. False for NULL. */
bool cipher_has_ended(const struct cipher *cipher);

/* Like send(), of a ClientHello that is always the same, and so costs the sender nothing. */
ssize_t cipher_replay_hello(int fd);
