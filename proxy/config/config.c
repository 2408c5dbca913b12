#include "config/config.h"

#include <assert.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "config/loader.h"

/* One block of a config's memory. */
struct allocation {
    struct allocation *next;
    max_align_t data[];
};

void loader_run_out(struct loader *loader)
{
    if (!loader->out_of_memory)
        source_error(loader->source, 0, "out of memory");
    loader->out_of_memory = true;
    loader->source->is_muted = true;
}

void *loader_allocate_for(struct loader *loader, enum memory_use use, size_t count, size_t size)
{
    struct allocation *allocation =
        reservation_allocate(use, 1, sizeof(*allocation) + count * size);

    if (!allocation) {
        loader_run_out(loader);
        return NULL;
    }
    allocation->next = loader->config->allocations;
    loader->config->allocations = allocation;
    return allocation->data;
}

void *loader_allocate(struct loader *loader, size_t count, size_t size)
{
    return loader_allocate_for(loader, USE_SETTINGS, count, size);
}

char *loader_copy_text(struct loader *loader, const char *text)
{
    size_t size = strlen(text) + 1;
    char *copy = loader_allocate(loader, size, 1);

    return copy ? memcpy(copy, text, size) : NULL;
}

bool loader_count(struct loader *loader, enum total total, size_t count, unsigned line)
{
    static const struct {
        size_t most;
        const char *what;
    } limits[TOTAL_COUNT] = {
        [TOTAL_BINDS] = {4096, "addresses to bind"},
        [TOTAL_BACKENDS] = {100000, "backends"},
        [TOTAL_PREFIXES] = {4000000, "addresses and networks in rules"},
        [TOTAL_ROUTE_KEYS] = {1000000, "combinations of sni, alpn and from"},
    };

    if (loader->is_too_large)
        return false;
    loader->totals[total] += count;
    loader->is_too_large = loader->totals[total] > limits[total].most;
    if (loader->is_too_large)
        source_error(loader->source, line,
                     "the config has more than %zu %s, which is the limit; what is in defaults "
                     "counts each time it applies",
                     limits[total].most, limits[total].what);
    return !loader->is_too_large;
}

static void load_places(struct loader *loader)
{
    load_setting(loader, "admin_socket");
    load_setting(loader, "status_listen");
}

typedef void load_step(struct loader *loader);

static load_step *const all_steps[] = {load_settings,  load_top_level, load_pools,
                                       load_listeners, load_binds,     NULL};
static load_step *const place_steps[] = {load_places, load_top_level, NULL};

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
    if (source->error_count == 0)
        return config;
    config_free(config);
    return NULL;
}

struct config *load_tree(const config_t *tree, struct source *source,
                         const struct config_words *words)
{
    return build(tree, source, words, all_steps);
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
    const char *setting = text; /* where the one that the line begins or continues may start */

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
    if (strstr(config_error_text(tree), "duplicate"))
        source_error(source, line, "a name is set twice in its group; remove one: %.*s", length,
                     text);
    else
        source_error(source, line,
                     "%s; write name = value; with text in double quotes and names that begin "
                     "with a letter: %.*s",
                     config_error_text(tree), length, text);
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
    struct config *config = source_read(&source, path) ? parse(&source, words, steps) : NULL;

    source_free(&source);
    malloc_trim(0); /* the tree of a large file is tens of megabytes, in small blocks */
    return config;
}

struct config *config_from_file(const char *path, const struct config_words *words, FILE *errors,
                                struct file_list *files)
{
    return load_file(path, words, errors, files, all_steps);
}

struct config *config_places_from_file(const char *path, FILE *errors)
{
    return load_file(path, &(struct config_words){0}, errors, NULL, place_steps);
}

void config_free(struct config *config)
{
    for (size_t index = 0; config && index < config->listeners.count; index++) {
        prefix_set_release(config->listeners.items[index].proxy_rules);
        prefix_set_release(config->listeners.items[index].access_rules);
    }
    while (config && config->allocations) {
        struct allocation *allocation = config->allocations;

        config->allocations = allocation->next;
        free(allocation);
    }
    free(config);
}

struct endpoint config_endpoint(const struct config_text *address)
{
    struct endpoint endpoint;
    const char *problem = endpoint_parse(&endpoint, address->text);

    assert(!problem);
    return endpoint;
}

const struct ring_demand *config_ring_demand(const struct config *config)
{
    static const struct ring_demand send_zc = {"zero_copy", "\"send_zc\""};
    static const struct ring_demand sqpoll = {"sqpoll", "true"};

    if (config->zero_copy == ZERO_COPY_SEND_ZC)
        return &send_zc;
    return config->sqpoll ? &sqpoll : NULL;
}
