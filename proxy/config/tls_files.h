/* Reads the files that TLS settings name. Each is read once, however many settings name it, and a
 * mistake in it is reported for each of them. Private to config/. */
#pragma once

#include "config/loader.h"
#include "tls/authorities.h"
#include "tls/certificates.h"

/* The group of settings that is being loaded. */
struct tls_reading {
    struct loader *loader;
    const char *owner; /* what a message begins with, as in "pool web: tls" */
    const struct tls_config *config;
    bool is_server;
};

/* What these three return lasts as long as the loading. They return NULL after a mistake. */

/* The certificates of `cert_file` and `key_file`. */
struct tls_certificates *tls_read_pair(const struct tls_reading *reading);
/* The certificates in `cert_dir`, and in the folders directly within it. */
struct tls_certificates *tls_read_folder(const struct tls_reading *reading);
/* The authorities of `ca_file` with `crl_file`, or else the system's. */
const struct tls_authorities *tls_read_authorities(const struct tls_reading *reading);

/* A context with those settings, which the config holds. NULL if out of memory. */
struct tls_context *tls_find_context(struct loader *loader, const struct tls_settings *settings);
/* Frees what loading has kept. NULL is allowed. */
void tls_cache_free(struct tls_cache *cache);
