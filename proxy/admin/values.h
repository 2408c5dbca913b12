/* Members of JSON replies. Without memory, a member is left out. */
#pragma once

#include <jansson.h>
#include <stdint.h>

#include "base/text.h"

/* Names come from the config and from peers, and need not be printable or valid UTF-8. Returns the
 * text itself if it is safe as it is, or else `line` with what text_print() makes of it. */
const char *safe_text(const char *text, char line[TEXT_LINE_SIZE]);
/* The same as a value. NULL and "" become null. */
json_t *safe_string(const char *text);

void set_value(json_t *object, const char *name, json_t *value);
void set_number(json_t *object, const char *name, int64_t number);
void set_text(json_t *object, const char *name, const char *text);
void set_seconds(json_t *object, const char *name, int64_t microseconds);

/* How replies are written, for json_dump*(). */
#define JSON_STYLE (JSON_COMPACT | JSON_REAL_PRECISION(15))
