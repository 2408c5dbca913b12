/* A certificate and a key belong together if their public keys are equal, so the names of the files
 * do not matter. */
#include "tls/certificates.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "net/address.h"

#define LONGEST_CHAIN 16
#define NO_MEMORY "cannot be loaded: out of memory"

/* The files in which a certificate's key and chain are looked for. */
struct search {
    struct tls_certificates *set;
    const struct pem *const *files;
    size_t count;
    size_t key_file;              /* where the last key was found; the next is usually near */
    STACK_OF(X509) * authorities; /* those in all the files, each once; not held */
    SSL *trial;                   /* on which OpenSSL can object to an identity */
};

/* An identity that is being listed under its names. */
struct listing {
    struct tls_certificates *set;
    const struct tls_identity *identity;
    int *dns_names;
};

struct tls_certificates *tls_certificates_create(void)
{
    struct tls_certificates *set = calloc(1, sizeof(*set));

    return tls_certificates_retain(set);
}

struct tls_certificates *tls_certificates_retain(struct tls_certificates *set)
{
    if (set)
        set->references++;
    return set;
}

void tls_certificates_release(struct tls_certificates *set)
{
    if (!set || --set->references > 0)
        return;
    for (struct tls_identity *identity = set->identities, *next; identity; identity = next) {
        next = identity->next;
        X509_free(identity->certificate);
        EVP_PKEY_free(identity->key);
        sk_X509_pop_free(identity->chain, X509_free);
        free(identity);
    }
    for (struct tls_choice *choice = set->choices, *next; choice; choice = next) {
        next = choice->next;
        free(choice);
    }
    name_map_clear(&set->by_name);
    free(set);
}

/* Choosing by name. */

/* Of those that have begun, the one that lasts longest. Among equals, the first with the longest
 * chain. */
static bool is_better(const struct tls_identity *one, const struct tls_identity *other)
{
    int64_t now = time(NULL);

    if ((one->begins_at <= now) != (other->begins_at <= now))
        return one->begins_at <= now;
    if (one->expires_at != other->expires_at)
        return one->expires_at > other->expires_at;
    return sk_X509_num(one->chain) > sk_X509_num(other->chain);
}

static void offer(struct tls_choice *choice, const struct tls_identity *identity)
{
    size_t kind = EVP_PKEY_is_a(identity->key, "EC")    ? 0
                  : EVP_PKEY_is_a(identity->key, "RSA") ? 1
                                                        : 2;

    if (!choice->by_kind[kind] || is_better(identity, choice->by_kind[kind]))
        choice->by_kind[kind] = identity;
}

/* Returns true if out of memory. */
static bool list_under(const char *name, bool is_dns, const void *context)
{
    const struct listing *listing = context;
    struct tls_certificates *set = listing->set;
    char normal[TLS_NAME_SIZE];

    if (!is_dns)
        return false;
    ++*listing->dns_names;
    memcpy(normal, name, strlen(name) + 1);
    host_name_normalise(normal);
    struct tls_choice *choice = name_map_get(&set->by_name, normal);
    if (!choice) {
        if (!(choice = calloc(1, sizeof(*choice))))
            return true;
        choice->next = set->choices;
        set->choices = choice;
    }
    offer(choice, listing->identity);
    return !name_map_set(&set->by_name, normal, choice);
}

static bool list_identity(struct tls_certificates *set, const struct tls_identity *identity)
{
    struct listing listing = {set, identity, &(int){0}};
    char name[TLS_NAME_SIZE];
    char other_name[TLS_NAME_SIZE];

    offer(&set->any, identity);
    certificate_get_name(identity->certificate, name);
    certificate_get_name((identity->next ?: identity)->certificate, other_name);
    set->serves_one_name = (set->serves_one_name || !identity->next) && !strcmp(name, other_name);
    if (certificate_find_name(identity->certificate, list_under, &listing))
        return false;
    name_get_common(X509_get_subject_name(identity->certificate), name);
    return *listing.dns_names > 0 || !*name || !list_under(name, true, &listing);
}

bool tls_choice_is_valid(const struct tls_choice *choice)
{
    for (size_t kind = 0; kind < ARRAY_SIZE(choice->by_kind); kind++)
        if (choice->by_kind[kind] && choice->by_kind[kind]->expires_at >= time(NULL))
            return true;
    return false;
}

const struct tls_choice *tls_certificates_find(const struct tls_certificates *set, const char *name)
{
    const struct tls_choice *exact = name_map_get(&set->by_name, name);
    const char *dot = strchr(name, '.');
    char pattern[TLS_NAME_SIZE + 1];

    if ((exact && tls_choice_is_valid(exact)) || !dot || dot == name)
        return exact;
    snprintf(pattern, sizeof(pattern), "*%s", dot);
    const struct tls_choice *wildcard = name_map_get(&set->by_name, pattern);
    return wildcard && (!exact || tls_choice_is_valid(wildcard)) ? wildcard : exact;
}

/* Pairing. */

static bool contains(const STACK_OF(X509) * all, const X509 *certificate)
{
    for (int index = 0; index < sk_X509_num(all); index++)
        if (X509_cmp(sk_X509_value(all, index), certificate) == 0)
            return true;
    return false;
}

static bool is_root(X509 *certificate)
{
    return X509_check_issued(certificate, certificate) == X509_V_OK;
}

static bool belong_together(const X509 *certificate, const EVP_PKEY *key)
{
    const EVP_PKEY *public_key = X509_get0_pubkey(certificate);

    return public_key && EVP_PKEY_eq(public_key, key) == 1;
}

static X509 *find_issuer(const STACK_OF(X509) * among, X509 *subject, bool may_be_root,
                         const struct tls_identity *identity)
{
    for (int index = 0; index < sk_X509_num(among); index++) {
        X509 *issuer = sk_X509_value(among, index);

        if (X509_check_issued(issuer, subject) == X509_V_OK && (may_be_root || !is_root(issuer)) &&
            X509_cmp(issuer, identity->certificate) != 0 && !contains(identity->chain, issuer))
            return issuer;
    }
    return NULL;
}

/* Orders the chain from the certificate upwards. A root is sent only if the certificate's own file
 * has it. That file's other authorities follow, since they may be another path to a root. */
static bool build_chain(const struct search *search, const struct pem *file,
                        struct tls_identity *identity)
{
    X509 *last = identity->certificate;

    while (sk_X509_num(identity->chain) < LONGEST_CHAIN && !is_root(last) &&
           (last = find_issuer(file->certificates, last, true, identity)
                       ?: find_issuer(search->authorities, last, false, identity)))
        if (!X509_add_cert(identity->chain, last, X509_ADD_FLAG_UP_REF))
            return false;
    for (int index = 0; index < sk_X509_num(file->certificates); index++) {
        X509 *other = sk_X509_value(file->certificates, index);

        if (X509_check_ca(other) && X509_cmp(other, identity->certificate) != 0 &&
            sk_X509_num(identity->chain) < LONGEST_CHAIN &&
            !X509_add_cert(identity->chain, other, X509_ADD_FLAG_UP_REF | X509_ADD_FLAG_NO_DUP))
            return false;
    }
    return true;
}

static const char *add_identity(const struct search *search, const struct pem *file,
                                X509 *certificate, EVP_PKEY *key)
{
    static char refusal[128];
    struct tls_identity *identity = malloc(sizeof(*identity) + strlen(file->path) + 1);

    if (!identity)
        return NO_MEMORY;
    X509_up_ref(certificate);
    EVP_PKEY_up_ref(key);
    *identity = (struct tls_identity){search->set->identities,
                                      certificate,
                                      key,
                                      sk_X509_new_null(),
                                      certificate_time(X509_get0_notBefore(certificate)),
                                      certificate_time(X509_get0_notAfter(certificate))};
    memcpy(identity->path, file->path, strlen(file->path) + 1);
    search->set->identities = identity;
    if (!identity->chain || !build_chain(search, file, identity) ||
        !list_identity(search->set, identity))
        return NO_MEMORY;
    ERR_clear_error();
    if (SSL_use_cert_and_key(search->trial, certificate, key, identity->chain, true))
        return NULL;
    snprintf(refusal, sizeof(refusal), "is refused by OpenSSL: %s",
             ERR_reason_error_string(ERR_peek_error()) ?: "unknown error");
    return refusal;
}

static EVP_PKEY *find_key(struct search *search, const X509 *certificate)
{
    for (size_t step = 0; step < search->count; step++) {
        size_t place = (search->key_file + step) % search->count;
        const struct pem *file = search->files[place];

        for (size_t index = 0; index < file->key_count; index++) {
            if (belong_together(certificate, file->keys[index])) {
                search->key_file = place;
                return file->keys[index];
            }
        }
    }
    return NULL;
}

static bool open_search(struct search *search)
{
    SSL_CTX *context = SSL_CTX_new(TLS_method());

    search->trial = context ? SSL_new(context) : NULL;
    SSL_CTX_free(context);
    search->authorities = sk_X509_new_null();
    return search->trial && search->authorities;
}

static struct pem_fault close_search(struct search *search, struct pem_fault fault)
{
    SSL_free(search->trial);
    sk_X509_free(search->authorities);
    ERR_clear_error();
    return fault;
}

struct pem_fault tls_certificates_add_pair(struct tls_certificates *set, const struct pem *file,
                                           const struct pem *key_file)
{
    struct search search = {set, (const struct pem *[]){key_file, file}, .count = 2};
    const char *problem = open_search(&search) ? pem_problem(file, PEM_CERTIFICATE) : NO_MEMORY;

    for (int index = 0; !problem && index < sk_X509_num(file->certificates); index++) {
        X509 *certificate = sk_X509_value(file->certificates, index);
        EVP_PKEY *key = find_key(&search, certificate);

        problem = key ? add_identity(&search, file, certificate, key) : NULL;
    }
    if (problem || set->identities)
        return close_search(&search, (struct pem_fault){file, problem, false});
    problem = pem_problem(key_file, PEM_KEY) ?: "has a key that does not match the certificate";
    return close_search(&search, (struct pem_fault){key_file, problem, .lacks_key = true});
}

/* An authority is met again in each chain, and is looked at only once. */
static const char *note_authorities(struct search *search, const struct pem *file)
{
    for (int index = 0; index < sk_X509_num(file->certificates); index++) {
        X509 *certificate = sk_X509_value(file->certificates, index);

        if (X509_check_ca(certificate) &&
            !X509_add_cert(search->authorities, certificate, X509_ADD_FLAG_NO_DUP))
            return NO_MEMORY;
    }
    return file->damage[PEM_CERTIFICATE] ?: file->damage[PEM_KEY];
}

static const char *pair_certificates(struct search *search, const struct pem *file)
{
    const char *problem = NULL;

    for (int index = 0; !problem && index < sk_X509_num(file->certificates); index++) {
        X509 *certificate = sk_X509_value(file->certificates, index);
        bool is_authority = X509_check_ca(certificate);

        if (is_authority && sk_X509_find(search->authorities, certificate) < 0)
            continue;
        EVP_PKEY *key = find_key(search, certificate);
        if (key)
            problem = add_identity(search, file, certificate, key);
        else if (!is_authority)
            problem = "has a certificate that matches no key in its folder";
    }
    return problem;
}

static bool is_used(const struct tls_identity *identity, const struct tls_identity *end,
                    const EVP_PKEY *key)
{
    for (const struct tls_identity *next = identity; next != end; next = next->next)
        if (next->key == key)
            return true;
    for (; identity != end; identity = identity->next) /* a copy of a key that is used */
        if (belong_together(identity->certificate, key))
            return true;
    return false;
}

struct pem_fault tls_certificates_add_folder(struct tls_certificates *set, struct pem *const *files,
                                             size_t count)
{
    struct search search = {set, (const struct pem *const *)files, .count = count};
    const struct tls_identity *earlier = set->identities;
    struct pem_fault fault = {files[0], open_search(&search) ? NULL : NO_MEMORY, false};

    for (size_t index = 0; !fault.problem && index < count; index++)
        fault = (struct pem_fault){files[index], note_authorities(&search, files[index]), false};
    for (size_t index = 0; !fault.problem && index < count; index++)
        fault = (struct pem_fault){files[index], pair_certificates(&search, files[index]), false};
    for (size_t index = 0; !fault.problem && index < count; index++)
        for (size_t key = 0; key < files[index]->key_count; key++)
            if (!is_used(set->identities, earlier, files[index]->keys[key]))
                fault = (struct pem_fault){
                    files[index], "has a key that matches no certificate in its folder", false};
    return close_search(&search, fault);
}
