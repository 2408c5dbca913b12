/* Whose certificates we believe, and which of those are revoked. */
#pragma once

#include "tls/pem.h"

#define TLS_DIGEST_SIZE 32

/* Start as all zeroes. A context copies what it needs, so these need not outlast it. */
struct tls_authorities {
    X509_STORE *store;
    STACK_OF(X509) * certificates;   /* NULL unless they came through tls_authorities_open() */
    int64_t crls_expire_at;          /* the first of them, in seconds since 1970; or NEVER */
    uint8_t digest[TLS_DIGEST_SIZE]; /* of the certificates and the revocation lists */
};

/* Trusts the certificates in `file`, less what `crls` revokes, which may be NULL. False if out of
 * memory. Close them either way, here and below. */
bool tls_authorities_open(struct tls_authorities *authorities, const struct pem *file,
                          const struct pem *crls);
/* Has OpenSSL read the file at `path`, or the system's authorities if that is NULL. False if it
 * cannot. */
bool tls_authorities_load(struct tls_authorities *authorities, const char *path);
void tls_authorities_close(struct tls_authorities *authorities);
