/* Pointers by name, in jansson's hash table. All zeroes is an empty map. */
#pragma once

#include <stdbool.h>

/* The most that a name takes, beyond its length. */
#define NAME_MAP_ENTRY_SIZE 160

struct name_map {
    struct json_t *object;
};

/* False if out of memory. NULL removes the name. */
bool name_map_set(struct name_map *map, const char *name, const void *pointer);
/* NULL if it is not there. */
void *name_map_get(const struct name_map *map, const char *name);
void name_map_clear(struct name_map *map);
