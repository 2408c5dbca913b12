/* The names are packed at the record's end, so that only `size` bytes of it need to be copied. */
#include "telemetry/session_record.h"

#include <string.h>
#include <sys/param.h>

const char *const record_states[] = {"preread", "handshake",   "queued", "connecting",
                                     "open",    "half_closed", NULL};

void record_set_names(struct session_record *record, const char *const names[RECORD_NAME_COUNT])
{
    char *next = record->names;

    for (size_t index = 0; index < RECORD_NAME_COUNT; index++) {
        const char *name = names[index] ? names[index] : "";

        next = mempcpy(next, name, strnlen(name, RECORD_NAME_SIZE - 1));
        *next++ = '\0';
    }
    record->size =
        (uint32_t)roundup((size_t)(next - (char *)record), _Alignof(struct session_record));
}

const char *record_name(const struct session_record *record, enum record_name which)
{
    const char *name = (const char *)record + offsetof(struct session_record, names);

    for (unsigned index = 0; index < which; index++)
        name += strlen(name) + 1;
    return name;
}

const char *session_id_format(const uint64_t id[2], char text[SESSION_ID_SIZE])
{
    for (int digit = 0; digit < SESSION_ID_SIZE - 1; digit++)
        text[digit] = "0123456789abcdef"[id[digit / 16] >> (60 - digit % 16 * 4) & 15];
    text[SESSION_ID_SIZE - 1] = '\0';
    return text;
}
