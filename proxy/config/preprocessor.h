/* Turns a config file and its includes into the one text that libconfig parses. Private to
 * config/. */
#pragma once

#include "config/source.h"

/* libconfig compares each name with all before it in its group, which takes seconds for thousands.
 * So the preprocessor wraps the later members of a large group in folds: subgroups of FOLD_SIZE
 * members, whose names begin with FOLD_MARK. The reader looks through them. */
#define FOLD_MARK '*'
#define FOLD_SIZE 64

/* Several files may each have `listeners` and `pools`, which libconfig would refuse. So each of
 * those groups after the first is a part: its name has PART_MARK and a number added. */
#define PART_MARK '*'

/* Reads the file and what it includes into `source->joined`. False if it reported an error. Call
 * source_free() either way. */
bool preprocess(struct source *source, const char *path);
/* Gives the parts in a line of the joined text their names as they were written. */
void preprocessor_unmark(char *line);
