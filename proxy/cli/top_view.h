/* The screen of millrace top, as plain text. */
#pragma once

#include <jansson.h>
#include <stdio.h>

/* The replies that one screen is made from. */
struct top_replies {
    json_t *status;
    json_t *earlier; /* the status before, for rates; or NULL */
    json_t *clients; /* or NULL */
    json_t *sessions;
};

/* Prints one screen. Only the last table, of sessions, may have more than `most_rows`. */
void top_view_print(FILE *output, const struct top_replies *replies, size_t most_rows);
