/* Builds OpenSSL's store of trusted certificates, and says how it verifies. */
#include "tls/authorities.h"

#include <openssl/x509v3.h>

#include "base/clock.h"
#include "base/util.h"

/* The issuer of the peer's certificate must have a revocation list. Those above it count if they
 * have one. A list about the trusted end of the chain cannot always be verified, since its issuer
 * may be unknown; is_revoked() has seen to that end. */
static int excuse_missing_crl(int is_valid, X509_STORE_CTX *check)
{
    bool is_missing = X509_STORE_CTX_get_error(check) == X509_V_ERR_UNABLE_TO_GET_CRL;
    int depth = X509_STORE_CTX_get_error_depth(check);
    bool is_anchor = depth == sk_X509_num(X509_STORE_CTX_get0_chain(check)) - 1;
    bool is_excused =
        is_anchor ? is_missing || X509_STORE_CTX_get0_current_crl(check) : is_missing && depth > 0;

    if (is_valid || !is_excused)
        return is_valid;
    X509_STORE_CTX_set_error(check, X509_V_OK);
    return true;
}

static bool has_issuer_among(const STACK_OF(X509) * all, X509 *certificate)
{
    for (int index = 0; index < sk_X509_num(all); index++)
        if (X509_check_issued(sk_X509_value(all, index), certificate) == X509_V_OK)
            return true;
    return false;
}

/* A chain may end at an intermediate authority, or at the peer's own certificate. Where the file
 * has every root it must go on to that, so that a revoked intermediate is seen. */
static bool needs_partial_chains(const struct pem *file, const struct pem *crls)
{
    for (int index = 0; crls && index < sk_X509_num(file->certificates); index++)
        if (!has_issuer_among(file->certificates, sk_X509_value(file->certificates, index)))
            return true;
    return !crls;
}

/* OpenSSL looks no further than a certificate that it trusts, so a revoked one must not be. */
static bool is_revoked(const struct pem *crls, X509 *certificate)
{
    for (int index = 0; crls && index < sk_X509_CRL_num(crls->crls); index++)
        if (X509_CRL_get0_by_cert(sk_X509_CRL_value(crls->crls, index), NULL, certificate) == 1)
            return true;
    return false;
}

/* Folds a digest in so that the order of the blocks makes no difference. */
static bool add_to_digest(struct tls_authorities *authorities, const uint8_t *digest)
{
    for (size_t index = 0; index < TLS_DIGEST_SIZE; index++)
        authorities->digest[index] += digest[index];
    return true;
}

bool tls_authorities_open(struct tls_authorities *authorities, const struct pem *file,
                          const struct pem *crls)
{
    X509_STORE *store = authorities->store = X509_STORE_new();
    uint8_t digest[EVP_MAX_MD_SIZE];
    bool is_open = store && (authorities->certificates = X509_chain_up_ref(file->certificates));

    authorities->crls_expire_at = NEVER;
    for (int index = 0; is_open && index < sk_X509_num(file->certificates); index++) {
        X509 *certificate = sk_X509_value(file->certificates, index);

        is_open = (is_revoked(crls, certificate) || X509_STORE_add_cert(store, certificate)) &&
                  X509_digest(certificate, EVP_sha256(), digest, NULL) &&
                  add_to_digest(authorities, digest);
    }
    for (int index = 0; is_open && crls && index < sk_X509_CRL_num(crls->crls); index++) {
        X509_CRL *crl = sk_X509_CRL_value(crls->crls, index);

        is_open = X509_STORE_add_crl(store, crl) &&
                  X509_CRL_digest(crl, EVP_sha256(), digest, NULL) &&
                  add_to_digest(authorities, digest);
        authorities->crls_expire_at =
            MIN(authorities->crls_expire_at, certificate_time(X509_CRL_get0_nextUpdate(crl)));
    }
    if (is_open && crls) {
        X509_STORE_set_flags(store, X509_V_FLAG_CRL_CHECK | X509_V_FLAG_CRL_CHECK_ALL);
        X509_STORE_set_verify_cb(store, excuse_missing_crl);
    }
    if (is_open && needs_partial_chains(file, crls))
        X509_STORE_set_flags(store, X509_V_FLAG_PARTIAL_CHAIN);
    return is_open;
}

bool tls_authorities_load(struct tls_authorities *authorities, const char *path)
{
    X509_STORE *store = authorities->store = X509_STORE_new();

    authorities->crls_expire_at = NEVER;
    return store && X509_STORE_set_flags(store, X509_V_FLAG_PARTIAL_CHAIN) &&
           (path ? X509_STORE_load_file(store, path) : X509_STORE_set_default_paths(store));
}

void tls_authorities_close(struct tls_authorities *authorities)
{
    X509_STORE_free(authorities->store);
    sk_X509_pop_free(authorities->certificates, X509_free);
}
