/* Any text as a file of certificates: alone, in a folder, and as authorities. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "fuzz.h"
#include "tls/authorities.h"
#include "tls/certificates.h"

static void pair(struct pem *file, bool as_folder)
{
    struct tls_certificates *set = tls_certificates_create();
    struct pem_fault fault = as_folder ? tls_certificates_add_folder(set, &file, 1)
                                       : tls_certificates_add_pair(set, file, file);

    assert(fault.problem || as_folder || set->identities);
    for (const struct tls_identity *next = set->identities; next; next = next->next)
        assert(X509_check_private_key(next->certificate, next->key));
    tls_certificates_release(set);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t length)
{
    char *text = strndup((const char *)data, length);
    struct pem *file = pem_parse("file", text);
    struct tls_authorities authorities = {0};

    if (file->key_count > 0) {
        pair(file, false);
        pair(file, true);
    }
    tls_authorities_open(&authorities, file, file);
    tls_authorities_close(&authorities);
    pem_free(file);
    free(text);
    return 0;
}
