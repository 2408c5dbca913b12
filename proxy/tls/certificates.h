/* Our own certificates: pairing them with their keys and chains, and choosing one by name. */
#pragma once

#include <stdatomic.h>

#include "base/name_map.h"
#include "tls/pem.h"

/* A certificate that we can present. */
struct tls_identity {
    struct tls_identity *next;
    X509 *certificate;
    EVP_PKEY *key;
    STACK_OF(X509) * chain;
    int64_t begins_at; /* seconds since 1970 */
    int64_t expires_at;
    char path[]; /* of the certificate's file */
};

/* The best identity for one name, for each kind of key: ECDSA, RSA, and any other. */
struct tls_choice {
    struct tls_choice *next;
    const struct tls_identity *by_kind[3];
};

/* The identities of one `cert_file` or `cert_dir`. Once filled, any thread may read it. */
struct tls_certificates {
    _Atomic int64_t references;
    struct tls_identity *identities;
    struct tls_choice any;      /* among all of them */
    struct tls_choice *choices; /* those of `by_name`, to free them */
    struct name_map by_name;
    bool serves_one_name; /* all identities have the same first name */
};

/* Which file is at fault, and words to follow its name. They last until the next call. */
struct pem_fault {
    const struct pem *file;
    const char *problem; /* NULL if nothing is */
    bool lacks_key;
};

/* Creates an empty set with one reference. NULL if out of memory. */
struct tls_certificates *tls_certificates_create(void);
/* Takes a reference, and returns the set. Here and below, NULL is allowed. */
struct tls_certificates *tls_certificates_retain(struct tls_certificates *set);
/* Drops a reference, on any thread. */
void tls_certificates_release(struct tls_certificates *set);

/* Adds the certificates in `file` that belong to a key in it or in `key_file`, which may be the
 * same. The file's other certificates are their chain. */
struct pem_fault tls_certificates_add_pair(struct tls_certificates *set, const struct pem *file,
                                           const struct pem *key_file);
/* Adds the pairs in the files of one folder, wherever their keys and chains are in them. A key
 * without a certificate is a fault, as is a certificate without a key, unless an authority's. */
struct pem_fault tls_certificates_add_folder(struct tls_certificates *set, struct pem *const *files,
                                             size_t count);

/* The identities for a server name, which is normalised: exact before wildcard, unless only the
 * wildcard is still valid. NULL if there are none. */
const struct tls_choice *tls_certificates_find(const struct tls_certificates *set,
                                               const char *name);
/* Whether one of the identities has not expired. */
bool tls_choice_is_valid(const struct tls_choice *choice);
