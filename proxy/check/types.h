/* The types of check. A new one is a file that writes its script, and a row in types.c. */
#pragma once

#include "check/script.h"

/* One value of a check's `type` setting. */
struct check_type {
    const char *name;
    /* Adds the protocol's steps; `host` is for a Host header. NULL for a type that only
     * connects. */
    void (*write)(struct script *script, const struct check_config *config, const char *host);
    bool starts_tls;      /* its script starts TLS itself, where the protocol wants it */
    bool hashes_password; /* so a password makes it load OpenSSL */
};

extern const struct check_type http_check;
extern const struct check_type mysql_check;
extern const struct check_type postgres_check;
extern const struct check_type redis_check;

/* A row of the table of types; NULL past its end. */
const struct check_type *check_type_at(size_t index);

/* Writes all steps after the connect into an empty script: the PROXY header, TLS and the protocol.
 * False if out of memory; free the script either way. */
bool check_write_script(struct script *script, const struct check_config *config,
                        enum send_proxy send_proxy, const char *host);
/* Adds the steps that ask a PostgreSQL server for TLS, up to the handshake. */
void postgres_ask_for_tls(struct script *script);
