/* What the steps of loading share: their state, allocation and size limits. load.c runs the steps.
 * Each step reports every mistake that it finds through source_error(), and leaves a setting that
 * was wrong unset. Private to config/. */
#pragma once

#include <libconfig.h>

#include "base/reservation.h"
#include "config/config.h"
#include "config/source.h"

#define LONGEST_NAME 128 /* of a listener, a pool or a backend */
#define MOST_FALLBACKS 8 /* in a chain */

/* What is counted and limited across the whole config. */
enum total { TOTAL_BINDS, TOTAL_BACKENDS, TOTAL_PREFIXES, TOTAL_ROUTE_KEYS, TOTAL_COUNT };

/* The state of one load. */
struct loader {
    struct config *config; /* being built */
    struct source *source;
    const config_setting_t *root;
    struct pool_config *inline_pools; /* newest first */
    struct tls_cache *tls_cache;      /* the files and contexts so far; NULL without TLS */
    struct name_map rules_by_origin;  /* so that listeners with the same rules share them */
    bool out_of_memory;               /* the config has holes that no mistake explains */
    size_t totals[TOTAL_COUNT];
    bool is_too_large; /* a total is past its limit; that has been reported, and loading stops */
};

/* Zeroed memory that lives as long as the config. On failure it reports that, and returns NULL. */
void *loader_allocate(struct loader *loader, size_t count, size_t size);
/* Like loader_allocate(), but reserves the memory under `use`. */
void *loader_allocate_for(struct loader *loader, enum memory_use use, size_t count, size_t size);
/* Copies a string into the config's memory. Fails as loader_allocate() does. */
char *loader_copy_text(struct loader *loader, const char *text);
/* Reports, once, that memory has run out. Loading stops after this step. */
void loader_run_out(struct loader *loader);
/* Adds to a count that is limited for the whole config. False once any is past its limit. */
bool loader_count(struct loader *loader, enum total total, size_t count, unsigned line);
