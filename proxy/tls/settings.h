/* What a TLS context is made from. */
#pragma once

#include <stdbool.h>

struct tls_authorities;
struct tls_certificates;

enum tls_version { TLS_VERSION_1_2, TLS_VERSION_1_3, TLS_VERSION_OF_LIBRARY };

/* A context copies or holds all of it. */
struct tls_settings {
    bool is_server;
    struct tls_certificates *own;              /* from `cert_file`; or NULL */
    struct tls_certificates *folder;           /* from `cert_dir`; or NULL */
    const struct tls_authorities *authorities; /* NULL to verify nobody */
    const char *allowed_names;                 /* each followed by a newline; empty for any */
    const char *protocols;                     /* for ALPN, likewise */
    const char *host;                          /* in place of each backend's; or NULL */
    enum tls_version min_version;
    bool requires_close_notify;
};
