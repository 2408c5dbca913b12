/*
 * Loads a config, from a file or from addresses on the command line. A file goes through the
 * preprocessor and libconfig, and addresses are put into a libconfig tree directly. From that tree
 * on, both take the same steps: the reader fills the structs by the schema, and then the top level,
 * the pools and the listeners are checked, and their derived fields are set.
 *
 * Calls run one way: from here to the steps, and from the steps to loader.h and source.h.
 */
#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/syslog.h"
#include "base/text.h"
#include "config/listeners.h"
#include "config/pools.h"
#include "config/preprocessor.h"
#include "config/reader.h"
#include "config/tls_files.h"

#define SEPARATORS ", \t\r\n"
#define DEFAULT_NAME "default"

static void resolve_admin_socket(struct loader *loader)
{
    const struct config_text *admin = &loader->config->admin_socket;
    union address address;
    char path[PATH_MAX];

    if (!admin->text || strcasecmp(admin->text, "off") == 0)
        loader->config->admin_location = "off";
    else if (strcasecmp(admin->text, "auto") == 0)
        loader->config->admin_location = "auto";
    else if (*admin->text != '@' &&
             source_resolve(loader->source, admin->line, admin->text, path) &&
             address_from_path(&address, path))
        loader->config->admin_location = loader_copy_text(loader, path);
    else
        source_error(
            loader->source, admin->line,
            "admin_socket = \"%s\": give the path of a file, of 107 bytes at most with its folder",
            admin->text);
}

static void check_engine(struct loader *loader)
{
    const struct uring_requirement *demand = config_uring_requirement(loader->config);

    if (demand && loader->config->engine == ENGINE_EPOLL)
        source_error(
            loader->source,
            config_setting_source_line(config_setting_get_member(loader->root, demand->name)),
            "%s = %s: the epoll engine cannot do that; change one of them", demand->name,
            demand->value);
}

/* Whether the text may well be meant as something other than the file of that name. */
static bool resembles_log_word(const char *text)
{
    static const char *const words[] = {"stdout", "stderr", "syslog", "journal", "journald"};
    size_t length = strcspn(text, ":");

    for (size_t index = 0; index < ARRAY_SIZE(words); index++)
        if (strlen(words[index]) == length && strncasecmp(text, words[index], length) == 0)
            return true;
    return strcmp(text, SYSLOG_PATH) == 0;
}

static void resolve_access_log(struct loader *loader)
{
    const struct config_text *log = &loader->config->access_log;
    char path[PATH_MAX];

    if (!log->text || strcmp(log->text, "stdout") == 0 || strcmp(log->text, "stderr") == 0 ||
        strcmp(log->text, "syslog") == 0)
        loader->config->access_log_location = log->text;
    else if (resembles_log_word(log->text) ||
             !source_resolve(loader->source, log->line, log->text, path))
        source_error(loader->source, log->line,
                     "access_log = \"%s\": write \"stdout\", \"stderr\", \"syslog\" (also for the "
                     "journal), or the path of a file",
                     log->text);
    else
        loader->config->access_log_location = loader_copy_text(loader, path);
}

static void load_top_level(struct loader *loader)
{
    resolve_admin_socket(loader);
    check_engine(loader);
    resolve_access_log(loader);
}

static void load_admin_addresses(struct loader *loader)
{
    load_setting(loader, "admin_socket");
    load_setting(loader, "status_listen");
}

typedef void load_step(struct loader *loader);

static load_step *const all_steps[] = {load_settings,  load_top_level, load_pools,
                                       load_listeners, load_binds,     NULL};
static load_step *const admin_address_steps[] = {load_admin_addresses, load_top_level, NULL};

static struct config *build(const config_t *tree, struct source *source,
                            const struct config_words *words, load_step *const *steps)
{
    struct config *config = calloc(1, sizeof(*config));

    if (!config) {
        source_error(source, 0, "out of memory");
        return NULL;
    }
    config->words = *words;
    struct loader loader = {.config = config, .source = source, .root = config_root_setting(tree)};
    for (size_t step = 0; steps[step] && !loader.out_of_memory && !loader.is_too_large; step++)
        steps[step](&loader);
    name_map_clear(&loader.rules_by_origin);
    tls_cache_free(loader.tls_cache);
    if (source->error_count == 0 && config->certificates.count > 1)
        qsort(config->certificates.items, config->certificates.count,
              sizeof(*config->certificates.items), config_certificate_compare);
    if (source->error_count == 0)
        return config;
    config_free(config);
    return NULL;
}

/* Whether the text has a name like that of a secret, however it is quoted or misplaced. */
static bool may_hold_secret(const char *text, const char *end)
{
    for (; text < end; text++)
        if (strncasecmp(text, "pas", 3) == 0 ||
            (strncasecmp(text, "send", 4) == 0 && strncmp(text + 4, "_proxy", 6) != 0))
            return true;
    return false;
}

static void report_syntax_error(const config_t *tree, struct source *source)
{
    unsigned line = (unsigned)config_error_line(tree);
    const char *text = source->joined.text;
    const char *setting = text; /* the last earlier line with a =, which this one may continue */

    for (unsigned passed = 1; passed < line && strchr(text, '\n'); passed++) {
        const char *end = strchr(text, '\n');

        setting = memchr(text, '=', (size_t)(end - text)) ? text : setting;
        text = end + 1;
    }
    text += strspn(text, " ");
    if (!text[strspn(text, " \n")]) {
        source_error(source, line, "the file ends too early; is a }, ] or ) missing?");
        return;
    }
    if (may_hold_secret(setting, text + strcspn(text, "\n")))
        text = "(the line is not shown, as it may hold a secret)";
    int length = (int)MIN(strcspn(text, "\n"), 200);
    char shown[TEXT_LINE_SIZE];
    snprintf(shown, sizeof(shown), "%.*s", length, text);
    preprocessor_unmark(shown);
    if (strstr(config_error_text(tree), "duplicate"))
        source_error(source, line, "a name is set twice in its group; remove one: %s", shown);
    else
        source_error(source, line,
                     "%s; write name = value; with text in double quotes and names that begin "
                     "with a letter: %s",
                     config_error_text(tree), shown);
}

/* libconfig does not survive a failed allocation, and a reload must. */
static bool has_memory_to_parse(const struct source *source)
{
    size_t size = MIB + 2 * source->tree_size;
    void *room = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    return room != MAP_FAILED && munmap(room, size) == 0;
}

static struct config *parse(struct source *source, const struct config_words *words,
                            load_step *const *steps)
{
    struct config *config = NULL;
    config_t tree;

    if (!has_memory_to_parse(source) || !reservation_add(USE_TEXT, source->tree_size)) {
        source_error(source, 0, "out of memory");
        return NULL;
    }
    config_init(&tree);
    if (config_read_string(&tree, source->joined.text))
        config = build(&tree, source, words, steps);
    else
        report_syntax_error(&tree, source);
    config_destroy(&tree);
    reservation_drop(USE_TEXT, source->tree_size);
    return config;
}

static struct config *load_file(const char *path, const struct config_words *words, FILE *errors,
                                struct file_list *files, load_step *const *steps)
{
    struct source source = {.errors = errors, .files = files};
    struct config *config = preprocess(&source, path) ? parse(&source, words, steps) : NULL;

    source_free(&source);
    malloc_trim(0); /* the tree of a large file is tens of megabytes, in small blocks */
    return config;
}

struct config *config_from_file(const char *path, const struct config_words *words, FILE *errors,
                                struct file_list *files)
{
    return load_file(path, words, errors, files, all_steps);
}

struct config *config_admin_addresses_from_file(const char *path, FILE *errors)
{
    return load_file(path, &(struct config_words){0}, errors, NULL, admin_address_steps);
}

static bool add_addresses(config_setting_t *group, const char *name, const char *addresses)
{
    config_setting_t *list = config_setting_add(group, name, CONFIG_TYPE_LIST);
    char *copy = strdup(addresses);
    char *rest = copy;

    if (!copy)
        return false;
    for (char *address; (address = strsep(&rest, SEPARATORS));)
        if (*address)
            config_setting_set_string_elem(list, -1, address);
    free(copy);
    return true;
}

static void add_text(config_setting_t *group, const char *name, const char *text)
{
    if (text)
        config_setting_set_string(config_setting_add(group, name, CONFIG_TYPE_STRING), text);
}

/* The first listener and its pool are named default, and the next default-2. */
static bool add_listeners(config_setting_t *root, const struct config_flags *flags)
{
    config_setting_t *listeners = config_setting_add(root, "listeners", CONFIG_TYPE_GROUP);
    config_setting_t *pools = config_setting_add(root, "pools", CONFIG_TYPE_GROUP);
    char name[32] = DEFAULT_NAME;
    unsigned number = 1;

    for (const struct config_flags *pair = flags; pair; pair = pair->next) {
        config_setting_t *listener = config_setting_add(listeners, name, CONFIG_TYPE_GROUP);

        add_text(listener, "pool", name);
        add_text(listener, "fast_path", flags->fast_path);
        if (!add_addresses(listener, "bind", pair->binds) ||
            !add_addresses(config_setting_add(pools, name, CONFIG_TYPE_GROUP), "backends",
                           pair->backends))
            return false;
        snprintf(name, sizeof(name), DEFAULT_NAME "-%u", ++number);
    }
    return true;
}

struct config *config_from_flags(const struct config_flags *flags, const struct config_words *words,
                                 FILE *errors)
{
    struct source source = {.errors = errors};
    struct config *config = NULL;
    config_t tree;

    config_init(&tree);
    add_text(config_root_setting(&tree), "status_listen", flags->status);
    add_text(config_root_setting(&tree), "admin_socket", flags->admin_socket);
    if (add_listeners(config_root_setting(&tree), flags))
        config = build(&tree, &source, words, all_steps);
    else
        source_error(&source, 0, "out of memory");
    config_destroy(&tree);
    return config;
}
