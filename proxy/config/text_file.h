/* Reads the files that users write. Private to config/. */
#pragma once

#include <stdbool.h>

#include "base/util.h"

#define TEXT_FILE_MAX_SIZE ((size_t)16 * MIB)

/* Returns NULL and the text, without a byte order mark, or else what is wrong. The caller frees
 * `text` either way. Its size is taken from `room`. */
const char *text_file_read(const char *path, bool may_be_pipe, size_t *room, char **text);

/* Whether that character is the last of a line break: LF, CRLF or a lone CR. */
bool text_file_ends_line(const char *position);
