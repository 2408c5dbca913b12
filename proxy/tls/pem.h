/* The certificates, keys and revocation lists in a PEM file, however it was saved or joined. */
#pragma once

#include <openssl/x509.h>
#include <stdbool.h>
#include <stdint.h>

#define TLS_NAME_SIZE 256

enum pem_kind { PEM_CERTIFICATE, PEM_KEY, PEM_CRL, PEM_KINDS };

/* One file's blocks, each kind in the file's order. */
struct pem {
    STACK_OF(X509) * certificates;
    STACK_OF(X509_CRL) * crls;
    EVP_PKEY **keys;
    size_t key_count;
    /* By kind: why a block could not be read, as words to follow the file's name; or NULL. */
    const char *damage[PEM_KINDS];
    char path[];
};

/* Reserves what OpenSSL takes for a context with that many bytes of PEM, and the first time, to
 * start. False if it does not fit. */
bool tls_reserve(size_t pem_size);

/* Reads the blocks of a text, and skips all else in it. NULL if out of memory. */
struct pem *pem_parse(const char *path, const char *text);
/* NULL is allowed. */
void pem_free(struct pem *pem);
/* NULL if the file has blocks of that kind and all are sound; or else words to follow its name. */
const char *pem_problem(const struct pem *pem, enum pem_kind kind);

/* Called with each name. Returning true ends the search. */
typedef bool name_visitor(const char *name, bool is_dns, const void *context);
/* Visits a certificate's alternative names that are DNS names or URIs. Returns whether the visitor
 * ended the search. */
bool certificate_find_name(const X509 *certificate, name_visitor *visit, const void *context);
/* Writes the common name, which is empty if there is none. */
void name_get_common(const X509_NAME *subject, char text[TLS_NAME_SIZE]);
/* Writes what to call a certificate: its first alternative name, or else its common name. */
void certificate_get_name(const X509 *certificate, char text[TLS_NAME_SIZE]);
/* Converts to seconds since 1970. NULL is a time that never comes. */
int64_t certificate_time(const ASN1_TIME *time);
