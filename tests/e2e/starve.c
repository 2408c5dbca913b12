/*
 * Linked with the proxy, this fails chosen allocations of a reload, also those made in libraries.
 * Before each reload it reads two numbers from the file that STARVE names: the first and the last
 * allocation to fail, counted from 1. Afterwards it writes there how many were asked for.
 */
#include <errno.h>
#include <libconfig.h>
#include <stdio.h>
#include <stdlib.h>

#include "control/reload.h"

#ifdef __SANITIZE_ADDRESS__
#define ALLOCATOR(name) __interceptor_##name
#else
#define ALLOCATOR(name) __libc_##name
#endif

void *ALLOCATOR(malloc)(size_t size);
void *ALLOCATOR(calloc)(size_t count, size_t size);
void *ALLOCATOR(realloc)(void *memory, size_t size);
__typeof__(reload_now) __real_reload_now, __wrap_reload_now;
__typeof__(config_init) __real_config_init, __wrap_config_init;
__typeof__(config_read_string) __real_config_read_string, __wrap_config_read_string;

static _Thread_local bool is_counting;
static bool was_counting;
static long asked;
static long first_to_fail;
static long last_to_fail;

/* These run before the sanitizer has started. */
#define UNCHECKED __attribute__((no_sanitize("address", "undefined")))

UNCHECKED static bool must_fail(void)
{
    if (!is_counting || ++asked < first_to_fail || asked > last_to_fail)
        return false;
    errno = ENOMEM;
    return true;
}

UNCHECKED void *malloc(size_t size)
{
    return must_fail() ? NULL : ALLOCATOR(malloc)(size);
}

UNCHECKED void *calloc(size_t nmemb, size_t size)
{
    return must_fail() ? NULL : ALLOCATOR(calloc)(nmemb, size);
}

UNCHECKED void *realloc(void *ptr, size_t size)
{
    return must_fail() ? NULL : ALLOCATOR(realloc)(ptr, size);
}

/* libconfig survives no failure, so the proxy makes sure of its memory before these two calls. */
void __wrap_config_init(config_t *config)
{
    was_counting = is_counting;
    is_counting = false;
    __real_config_init(config);
}

int __wrap_config_read_string(config_t *config, const char *text)
{
    int result = __real_config_read_string(config, text);

    is_counting = was_counting;
    return result;
}

bool __wrap_reload_now(struct instance *instance, FILE *reasons)
{
    FILE *file = fopen(getenv("STARVE") ?: "", "r+e");
    char line[64];
    char *rest;

    if (!file || !fgets(line, sizeof(line), file))
        abort();
    first_to_fail = strtol(line, &rest, 10);
    last_to_fail = strtol(rest, NULL, 10);
    asked = 0;
    is_counting = true;
    bool is_done = __real_reload_now(instance, reasons);
    is_counting = false;
    rewind(file);
    fprintf(file, "%-63ld", asked);
    fclose(file);
    return is_done;
}
