/* A folder is read by what its files hold, not by their names, so those of certbot, Kubernetes and
 * HAProxy all work as they are. */
#include "config/tls_files.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/array.h"
#include "base/text.h"

#define SYSTEM_STORE_SIZE (256 * KIB)
#define FILE_OVERHEAD KIB /* an elliptic curve's key is far larger in memory than in its file */
#define NOT_PEM                                                                                    \
    "it is not PEM text; convert DER with openssl x509, pkey or crl, PKCS #12 with openssl "       \
    "pkcs12, and UTF-16 to UTF-8"

/* What has been made from some files. */
struct cached {
    struct cached *next;
    struct tls_certificates *certificates;
    struct tls_authorities authorities;
};

/* What one loading has made so far. The keys of `by_origin` say what each thing was made from. */
struct tls_cache {
    struct cached *all;
    struct name_map by_origin;
};

/* The files of one folder that hold anything. */
struct folder {
    struct pem **files;
    size_t count;
};

void tls_cache_free(struct tls_cache *cache)
{
    if (!cache)
        return;
    for (struct cached *cached = cache->all, *next; cached; cached = next) {
        next = cached->next;
        tls_certificates_release(cached->certificates);
        tls_authorities_close(&cached->authorities);
        free(cached);
    }
    name_map_clear(&cache->by_origin);
    free(cache);
}

static bool succeeded(struct loader *loader, bool had_memory)
{
    if (!had_memory)
        loader_run_out(loader);
    return had_memory;
}

/* Returns a key for `by_origin` that the caller frees, or NULL if out of memory. */
PRINTF_LIKE(2) static char *make_key(struct loader *loader, const char *format, ...)
{
    va_list arguments;
    char *key;

    loader->tls_cache = loader->tls_cache ?: calloc(1, sizeof(struct tls_cache));
    va_start(arguments, format);
    bool is_made = loader->tls_cache && vasprintf(&key, format, arguments) >= 0;
    va_end(arguments);
    return succeeded(loader, is_made) ? key : NULL;
}

/* Finds what was made from the same files, or has `fill` make it. Takes ownership of `key`. */
static struct cached *find_or_fill(const struct tls_reading *reading, char *key,
                                   bool (*fill)(const struct tls_reading *, struct cached *))
{
    struct tls_cache *cache = reading->loader->tls_cache;
    struct cached *cached = key ? name_map_get(&cache->by_origin, key) : NULL;

    if (key && !cached && succeeded(reading->loader, (cached = calloc(1, sizeof(*cached))))) {
        cached->next = cache->all;
        cache->all = cached;
        if (!fill(reading, cached) ||
            !succeeded(reading->loader, name_map_set(&cache->by_origin, key, cached)))
            cached = NULL;
    }
    free(key);
    return cached;
}

/* Empty for a setting that is not set. */
static const char *resolve(const struct tls_reading *reading, const struct config_text *file,
                           char path[PATH_MAX])
{
    *path = '\0';
    if (file->text)
        source_resolve(reading->loader->source, file->line, file->text, path);
    return path;
}

static bool complain(const struct tls_reading *reading, const char *setting,
                     const struct config_text *file, const char *path, const char *problem)
{
    if (problem)
        source_error(reading->loader->source, file->line, "%s.%s %s %s", reading->owner, setting,
                     path, problem);
    return !problem;
}

static void complain_of_reading(const struct tls_reading *reading, const char *setting,
                                const struct config_text *file, const char *path,
                                const char *problem)
{
    const char *group = strrchr(reading->owner, ' ') + 1;

    source_error(reading->loader->source, file->line, "%.*scannot read %s.%s %s: %s",
                 (int)(group - reading->owner), reading->owner, group, setting, path,
                 problem == text_file_has_nul ? NOT_PEM : problem);
}

/* Returns NULL, and sets `problem` unless memory ran out. No copy of a key stays on the heap. */
static struct pem *parse_file(struct loader *loader, const char *path, const char **problem)
{
    struct text_buffer buffer = {0};
    struct pem *pem = NULL;

    *problem =
        source_read_file(loader->source, path, false, &(size_t){TEXT_FILE_MAX_SIZE}, &buffer);
    if (!*problem)
        succeeded(loader, tls_reserve(buffer.length + FILE_OVERHEAD) &&
                              (pem = pem_parse(path, buffer.text)));
    if (buffer.text)
        explicit_bzero(buffer.text, buffer.length);
    text_buffer_clear(&buffer);
    return pem;
}

/* Returns the file for the caller to free, or NULL after a complaint. */
static struct pem *read_file(const struct tls_reading *reading, const char *setting,
                             const struct config_text *file)
{
    char path[PATH_MAX];
    const char *problem;

    /* A message would show it as a path. */
    if (strstr(file->text, "-----BEGIN") || strchr(file->text, '\n')) {
        complain(reading, setting, file, "has PEM text;", "give the path of a file instead");
        return NULL;
    }
    struct pem *pem = parse_file(reading->loader, resolve(reading, file, path), &problem);
    if (problem)
        complain_of_reading(reading, setting, file, path, problem);
    return pem;
}

/* Adds it to those whose end is watched. */
static bool note_certificate(struct loader *loader, struct config_certificate certificate)
{
    struct config *config = loader->config;
    char *key =
        make_key(loader, "noted\n%s\n%s\n%s", certificate.file, certificate.name, certificate.kind);
    bool is_new = key && !name_map_get(&loader->tls_cache->by_origin, key);
    struct config_certificate *items =
        is_new && name_map_set(&loader->tls_cache->by_origin, key, loader)
            ? array_grow(config->certificates.items, config->certificates.count, sizeof(*items))
            : NULL;

    bool is_known = key && !is_new;
    free(key);
    if (!items)
        return succeeded(loader, is_known);
    certificate.file = loader_copy_text(loader, certificate.file);
    certificate.name = loader_copy_text(loader, certificate.name);
    certificate.kind = loader_copy_text(loader, certificate.kind);
    config->certificates.items = items;
    items[config->certificates.count++] = certificate;
    return !loader->out_of_memory;
}

/* Only those that some name gets: an old copy that a renewal has left behind does no harm. */
static bool note_chosen(struct loader *loader, const struct tls_choice *choice)
{
    char name[TLS_NAME_SIZE];

    for (; choice; choice = choice->next) {
        for (size_t kind = 0; kind < ARRAY_SIZE(choice->by_kind); kind++) {
            const struct tls_identity *identity = choice->by_kind[kind];

            if (!identity)
                continue;
            certificate_get_name(identity->certificate, name);
            if (!note_certificate(loader, (struct config_certificate){
                                              identity->path, name,
                                              EVP_PKEY_get0_type_name(identity->key) ?: "",
                                              identity->begins_at, identity->expires_at}))
                return false;
        }
    }
    return true;
}

static bool add_pair(const struct tls_reading *reading, struct tls_certificates *set,
                     const struct pem *file, const struct pem *key_file)
{
    struct pem_fault fault = tls_certificates_add_pair(set, file, key_file);
    bool is_apart = fault.file != file;
    char problem[TEXT_LINE_SIZE];

    if (!fault.problem)
        return note_chosen(reading->loader, &set->any);
    snprintf(problem, sizeof(problem), "%s%s", fault.problem,
             fault.lacks_key && !is_apart ? "; a key that is kept apart goes in key_file" : "");
    return complain(reading, is_apart ? "key_file" : "cert_file",
                    is_apart ? &reading->config->key_file : &reading->config->cert_file,
                    fault.file->path, problem);
}

static bool fill_pair(const struct tls_reading *reading, struct cached *cached)
{
    const struct tls_config *config = reading->config;
    struct pem *file = read_file(reading, "cert_file", &config->cert_file);
    struct pem *key_file =
        config->key_file.text ? read_file(reading, "key_file", &config->key_file) : NULL;
    bool is_filled =
        file && (key_file || !config->key_file.text) &&
        succeeded(reading->loader, (cached->certificates = tls_certificates_create())) &&
        add_pair(reading, cached->certificates, file, key_file ?: file);

    pem_free(file);
    pem_free(key_file);
    return is_filled;
}

struct tls_certificates *tls_read_pair(const struct tls_reading *reading)
{
    char paths[2][PATH_MAX];
    const struct cached *cached =
        find_or_fill(reading,
                     make_key(reading->loader, "pair\n%s\n%s",
                              resolve(reading, &reading->config->cert_file, paths[0]),
                              resolve(reading, &reading->config->key_file, paths[1])),
                     fill_pair);

    return cached ? cached->certificates : NULL;
}

static bool has_suffix(const char *name, const char *const *suffixes)
{
    for (; *suffixes; suffixes++)
        if (strlen(name) >= strlen(*suffixes) &&
            strcasecmp(name + strlen(name) - strlen(*suffixes), *suffixes) == 0)
            return true;
    return false;
}

/* Kubernetes keeps its versions of a Secret in hidden folders, and editors leave copies. */
static int is_visible(const struct dirent *entry)
{
    static const char *const of_copies[] = {"~", ".bak", ".old", ".orig", ".tmp", ".swp", NULL};

    return entry->d_name[0] != '.' && strcmp(entry->d_name, "lost+found") != 0 &&
           !has_suffix(entry->d_name, of_copies);
}

/* A file may be anything else, such as a README, unless its name says that it is for us. */
static bool add_file(const struct tls_reading *reading, struct folder *folder, const char *path)
{
    static const char *const of_ours[] = {".pem", ".crt", ".cer", ".cert", ".key",
                                          ".der", ".p12", ".pfx", NULL};
    const char *problem;
    struct pem *pem = parse_file(reading->loader, path, &problem);

    if (problem == text_file_has_nul && !has_suffix(path, of_ours))
        return true;
    if (problem)
        complain_of_reading(reading, "cert_dir", &reading->config->cert_dir, path, problem);
    struct pem **files =
        pem ? array_grow(folder->files, folder->count, sizeof(struct pem *)) : NULL;
    if (!pem || !succeeded(reading->loader, files)) {
        pem_free(pem);
        return false;
    }
    folder->files = files;
    files[folder->count++] = pem;
    return true;
}

static bool add_folder(const struct tls_reading *reading, struct tls_certificates *set,
                       const char *path, bool is_outer)
{
    struct file_list *watched = reading->loader->source->files;
    struct folder folder = {0};
    struct dirent **entries = NULL;
    bool is_added = succeeded(reading->loader, !watched || file_list_add(watched, path));
    int count = scandir(path, &entries, is_visible, alphasort);

    if (count < 0)
        complain_of_reading(reading, "cert_dir", &reading->config->cert_dir, path, strerror(errno));
    for (int index = 0; index < count; index++) {
        char inner[PATH_MAX];
        struct stat status;

        snprintf(inner, sizeof(inner), "%s/%s", path, entries[index]->d_name);
        free(entries[index]);
        if (stat(inner, &status) < 0 || S_ISREG(status.st_mode))
            is_added &= add_file(reading, &folder, inner);
        else if (S_ISDIR(status.st_mode) && is_outer)
            is_added &= add_folder(reading, set, inner, false);
    }
    if (is_added && folder.count > 0) {
        struct pem_fault fault = tls_certificates_add_folder(set, folder.files, folder.count);

        is_added = complain(reading, "cert_dir", &reading->config->cert_dir, fault.file->path,
                            fault.problem);
    }
    while (folder.count > 0)
        pem_free(folder.files[--folder.count]);
    free(folder.files);
    free(entries);
    return is_added && count >= 0;
}

static bool fill_folder(const struct tls_reading *reading, struct cached *cached)
{
    const struct config_text *setting = &reading->config->cert_dir;
    struct tls_certificates *set = cached->certificates = tls_certificates_create();
    char path[PATH_MAX];

    resolve(reading, setting, path);
    for (size_t length = strlen(path); length > 1 && path[length - 1] == '/';)
        path[--length] = '\0';
    return succeeded(reading->loader, set) && add_folder(reading, set, path, true) &&
           complain(reading, "cert_dir", setting, path,
                    set->identities ? NULL : "holds no certificate with its key, in PEM form") &&
           note_chosen(reading->loader, set->choices ?: &set->any);
}

struct tls_certificates *tls_read_folder(const struct tls_reading *reading)
{
    char path[PATH_MAX];
    const struct cached *cached = find_or_fill(
        reading,
        make_key(reading->loader, "folder\n%s", resolve(reading, &reading->config->cert_dir, path)),
        fill_folder);

    return cached ? cached->certificates : NULL;
}

/* Like read_file(), for a file that must have blocks of that kind. */
static struct pem *read_blocks(const struct tls_reading *reading, const char *setting,
                               const struct config_text *file, enum pem_kind kind)
{
    struct pem *pem = read_file(reading, setting, file);

    if (!pem || complain(reading, setting, file, pem->path, pem_problem(pem, kind)))
        return pem;
    pem_free(pem);
    return NULL;
}

static bool note_crls(struct loader *loader, const struct pem *file)
{
    char name[TLS_NAME_SIZE];

    for (int index = 0; file && index < sk_X509_CRL_num(file->crls); index++) {
        const X509_CRL *crl = sk_X509_CRL_value(file->crls, index);

        name_get_common(X509_CRL_get_issuer(crl), name);
        if (!note_certificate(loader, (struct config_certificate){
                                          file->path, name, "CRL",
                                          certificate_time(X509_CRL_get0_lastUpdate(crl)),
                                          certificate_time(X509_CRL_get0_nextUpdate(crl))}))
            return false;
    }
    return true;
}

static bool fill_authorities(const struct tls_reading *reading, struct cached *cached)
{
    const struct tls_config *config = reading->config;

    if (!config->ca_file.text)
        return succeeded(reading->loader, tls_reserve(SYSTEM_STORE_SIZE) &&
                                              tls_authorities_load(&cached->authorities, NULL));
    struct pem *file = read_blocks(reading, reading->is_server ? "client_ca_file" : "ca_file",
                                   &config->ca_file, PEM_CERTIFICATE);
    struct pem *crls =
        config->crl_file.text ? read_blocks(reading, "crl_file", &config->crl_file, PEM_CRL) : NULL;
    bool is_filled =
        file && (crls || !config->crl_file.text) && note_crls(reading->loader, crls) &&
        succeeded(reading->loader, tls_authorities_open(&cached->authorities, file, crls));

    pem_free(file);
    pem_free(crls);
    return is_filled;
}

const struct tls_authorities *tls_read_authorities(const struct tls_reading *reading)
{
    char paths[2][PATH_MAX];
    const struct cached *cached =
        find_or_fill(reading,
                     make_key(reading->loader, "authorities\n%s\n%s",
                              resolve(reading, &reading->config->ca_file, paths[0]),
                              resolve(reading, &reading->config->crl_file, paths[1])),
                     fill_authorities);

    return cached ? &cached->authorities : NULL;
}

static struct tls_context *add_context(struct config *config, const struct tls_settings *settings)
{
    struct tls_context **items = array_grow(config->tls_contexts.items, config->tls_contexts.count,
                                            sizeof(struct tls_context *));

    if (!items)
        return NULL;
    config->tls_contexts.items = items;
    struct tls_context *context = tls_reserve(0) ? tls_context_create(settings) : NULL;
    if (context)
        items[config->tls_contexts.count++] = context;
    return context;
}

struct tls_context *tls_find_context(struct loader *loader, const struct tls_settings *settings)
{
    char *key = make_key(loader, "context %d %p %p %p %d %d %s\n%s\n%s", settings->is_server,
                         (void *)settings->own, (void *)settings->folder,
                         (const void *)settings->authorities, settings->min_version,
                         settings->requires_close_notify, settings->host ?: "", settings->protocols,
                         settings->allowed_names);
    struct tls_context *context = key ? name_map_get(&loader->tls_cache->by_origin, key) : NULL;

    if (key && !context)
        succeeded(loader, (context = add_context(loader->config, settings)) &&
                              name_map_set(&loader->tls_cache->by_origin, key, context));
    free(key);
    return context;
}
