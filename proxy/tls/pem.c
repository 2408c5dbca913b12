/* Blocks are found here, and decoded by OpenSSL. Its own reader passes over a block that is
 * indented, or that follows another without a line break, and would leave a chain short. */
#include "tls/pem.h"

#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/clock.h"
#include "base/reservation.h"
#include "base/util.h"

/* What OpenSSL takes: once, for a context, and for each byte of a PEM file. */
#define START_MEMORY ((size_t)512 * KIB)
#define CONTEXT_MEMORY ((size_t)32 * KIB)
#define MEMORY_PER_BYTE 5
#define DASHES "-----"
#define BEGIN DASHES "BEGIN "
#define END DASHES "END "

bool tls_reserve(size_t pem_size)
{
    static bool has_started;
    size_t size = pem_size > 0 ? MEMORY_PER_BYTE * pem_size : CONTEXT_MEMORY;
    bool fits = reservation_add(USE_CERTIFICATES, (has_started ? 0 : START_MEMORY) + size);

    has_started |= fits;
    return fits;
}

static bool ends_with(const char *text, const char *end, const char *suffix)
{
    size_t length = strlen(suffix);

    return (size_t)(end - text) >= length && memcmp(end - length, suffix, length) == 0;
}

/* PEM_KINDS for a block of no interest, such as parameters or a request. */
static enum pem_kind kind_of(const char *label, const char *end)
{
    if (ends_with(label, end, "CERTIFICATE"))
        return PEM_CERTIFICATE;
    if (ends_with(label, end, "PRIVATE KEY"))
        return PEM_KEY;
    return ends_with(label, end, "X509 CRL") ? PEM_CRL : PEM_KINDS;
}

static bool add_key(struct pem *pem, EVP_PKEY *key)
{
    EVP_PKEY **keys = key ? array_grow(pem->keys, pem->key_count, sizeof(EVP_PKEY *)) : NULL;

    if (!keys) {
        EVP_PKEY_free(key);
        return false;
    }
    pem->keys = keys;
    keys[pem->key_count++] = key;
    return true;
}

static bool add_der(struct pem *pem, enum pem_kind kind, const uint8_t *der, int length)
{
    if (kind == PEM_KEY)
        return add_key(pem, d2i_AutoPrivateKey(NULL, &der, length));
    X509 *certificate = kind == PEM_CERTIFICATE ? d2i_X509_AUX(NULL, &der, length) : NULL;
    X509_CRL *crl = kind == PEM_CRL ? d2i_X509_CRL(NULL, &der, length) : NULL;

    if (certificate) /* decodes its extensions now, and not in the first handshake of some worker */
        X509_get_extension_flags(certificate);
    if ((certificate && sk_X509_push(pem->certificates, certificate)) ||
        (crl && sk_X509_CRL_push(pem->crls, crl)))
        return true;
    X509_free(certificate);
    X509_CRL_free(crl);
    return false;
}

static bool add_base64(struct pem *pem, enum pem_kind kind, const char *text, size_t length)
{
    EVP_ENCODE_CTX *decoder = EVP_ENCODE_CTX_new();
    uint8_t *der = OPENSSL_malloc(length + 1);
    int most = 0;
    int rest = 0;

    if (decoder)
        EVP_DecodeInit(decoder);
    bool is_added =
        decoder && der &&
        EVP_DecodeUpdate(decoder, der, &most, (const uint8_t *)text, (int)length) >= 0 &&
        EVP_DecodeFinal(decoder, der + most, &rest) > 0 && add_der(pem, kind, der, most + rest);
    OPENSSL_clear_free(der, length + 1);
    EVP_ENCODE_CTX_free(decoder);
    return is_added;
}

static void add_block(struct pem *pem, const char *label)
{
    static const char *const damages[PEM_KINDS] = {
        "has a certificate that is damaged",
        "has a private key that is damaged or of an unknown kind",
        "has a revocation list that is damaged"};
    const char *label_end = label + strcspn(label, "-\r\n");
    const char *body = label_end + strspn(label_end, "-");
    const char *end = strstr(body, DASHES) ?: body + strlen(body);
    enum pem_kind kind = kind_of(label, label_end);

    if (kind == PEM_KINDS)
        return;
    if (kind == PEM_KEY && memmem(label, (size_t)(end - label), "ENCRYPTED", strlen("ENCRYPTED")))
        pem->damage[kind] = "has an encrypted key; decrypt it with openssl pkey";
    else if (strncmp(end, END, strlen(END)) != 0 ||
             !add_base64(pem, kind, body, (size_t)(end - body)))
        pem->damage[kind] = damages[kind];
}

struct pem *pem_parse(const char *path, const char *text)
{
    struct pem *pem = calloc(1, sizeof(*pem) + strlen(path) + 1);

    if (!pem || !(pem->certificates = sk_X509_new_null()) ||
        !(pem->crls = sk_X509_CRL_new_null())) {
        pem_free(pem);
        return NULL;
    }
    memcpy(pem->path, path, strlen(path) + 1);
    while ((text = strstr(text, BEGIN))) {
        text += strlen(BEGIN);
        add_block(pem, text);
    }
    ERR_clear_error();
    return pem;
}

void pem_free(struct pem *pem)
{
    if (!pem)
        return;
    sk_X509_pop_free(pem->certificates, X509_free);
    sk_X509_CRL_pop_free(pem->crls, X509_CRL_free);
    for (size_t index = 0; index < pem->key_count; index++)
        EVP_PKEY_free(pem->keys[index]);
    free(pem->keys);
    free(pem);
}

const char *pem_problem(const struct pem *pem, enum pem_kind kind)
{
    static const char *const absences[PEM_KINDS] = {"holds no certificate in PEM form",
                                                    "holds no private key in PEM form",
                                                    "holds no revocation list in PEM form"};
    int counts[PEM_KINDS] = {sk_X509_num(pem->certificates), (int)pem->key_count,
                             sk_X509_CRL_num(pem->crls)};

    return pem->damage[kind] ?: counts[kind] > 0 ? NULL : absences[kind];
}

/* A name that is too long, or has a NUL in it, is left empty: cut short it could pass for
 * another. */
static bool copy_name(const uint8_t *data, int length, char text[TLS_NAME_SIZE])
{
    bool is_whole = length > 0 && length < TLS_NAME_SIZE && !memchr(data, 0, (size_t)length);

    *(char *)(is_whole ? mempcpy(text, data, (size_t)length) : text) = '\0';
    return is_whole;
}

bool certificate_find_name(const X509 *certificate, name_visitor *visit, const void *context)
{
    GENERAL_NAMES *names = X509_get_ext_d2i(certificate, NID_subject_alt_name, NULL, NULL);
    char text[TLS_NAME_SIZE];
    bool is_found = false;

    for (int index = 0; !is_found && index < sk_GENERAL_NAME_num(names); index++) {
        int type;
        const ASN1_STRING *name =
            GENERAL_NAME_get0_value(sk_GENERAL_NAME_value(names, index), &type);

        is_found = (type == GEN_DNS || type == GEN_URI) &&
                   copy_name(ASN1_STRING_get0_data(name), ASN1_STRING_length(name), text) &&
                   visit(text, type == GEN_DNS, context);
    }
    GENERAL_NAMES_free(names);
    return is_found;
}

void name_get_common(const X509_NAME *subject, char text[TLS_NAME_SIZE])
{
    int index = X509_NAME_get_index_by_NID(subject, NID_commonName, -1);
    uint8_t *utf8 = NULL;
    int length = index < 0 ? 0
                           : ASN1_STRING_to_UTF8(&utf8, X509_NAME_ENTRY_get_data(
                                                            X509_NAME_get_entry(subject, index)));

    copy_name(utf8, length, text);
    OPENSSL_free(utf8);
}

static bool take_name(const char *name, bool is_dns, const void *text)
{
    (void)is_dns;
    return memcpy(*(char *const *)text, name, strlen(name) + 1);
}

void certificate_get_name(const X509 *certificate, char text[TLS_NAME_SIZE])
{
    if (!certificate_find_name(certificate, take_name, &text))
        name_get_common(X509_get_subject_name(certificate), text);
}

int64_t certificate_time(const ASN1_TIME *time)
{
    struct tm parts;

    return time && ASN1_TIME_to_tm(time, &parts) ? timegm(&parts) : NEVER;
}
