/* The line is put together by hand. Building and dumping an object would cost a tenth of a whole
 * session, and even printf a twentieth, so jansson sees only the names that need escaping. */
#include "telemetry/access_line.h"

#include <jansson.h>
#include <string.h>

#include "base/clock.h"
#include "telemetry/fast_status.h"

/* Each put_ function writes a key and its value at `end`, and returns the new end. */

static char *put_number(char *end, const char *key, int64_t number)
{
    return text_put_number(stpcpy(end, key), (uint64_t)MAX(number, 0));
}

static char *put_word(char *end, const char *key, const char *word)
{
    return stpcpy(stpcpy(stpcpy(stpcpy(end, key), "\""), word), "\"");
}

static char *put_name(char *end, const char *key, const char *name)
{
    const char *plain_end = name;
    char safe[TEXT_LINE_SIZE];

    while (*plain_end >= ' ' && *plain_end <= '~' && *plain_end != '"' && *plain_end != '\\')
        plain_end++;
    if (*name && !*plain_end)
        return put_word(end, key, name);
    end = stpcpy(end, key);
    if (!*name)
        return stpcpy(end, "null");
    text_print(safe, "%s", name);
    json_t *string = json_string(safe);
    size_t length = json_dumpb(string, end, 2 * TEXT_LINE_SIZE, JSON_ENCODE_ANY);
    json_decref(string);
    return length > 0 ? end + length : stpcpy(end, "null");
}

static char *put_milliseconds(char *end, const char *key, int64_t microseconds)
{
    if (microseconds < 0)
        return stpcpy(stpcpy(end, key), "null");
    char *point = put_number(end, key, microseconds / 1000);
    end = put_number(point, "", 1000 + microseconds % 1000);
    *point = '.';
    return end;
}

size_t access_line_format(char line[ACCESS_LINE_SIZE], const struct session_record *record,
                          int64_t time)
{
    static _Thread_local char when[CLOCK_TEXT_SIZE];
    static _Thread_local int64_t formatted_time;
    char id[SESSION_ID_SIZE];
    char client[PEER_TEXT_SIZE];

    if (time != formatted_time)
        clock_format(formatted_time = time, when);
    char *end = put_word(line, "{\"time\":", when);
    end = put_word(end, ",\"id\":", session_id_format(record->id, id));
    end = put_name(end, ",\"listener\":", record_name(record, RECORD_LISTENER));
    end = put_word(end, ",\"client\":", peer_format(&record->client, client));
    end = put_name(end, ",\"sni\":", record_name(record, RECORD_SNI));
    if (*record_name(record, RECORD_TLS_VERSION)) {
        end = put_name(end, ",\"tls_version\":", record_name(record, RECORD_TLS_VERSION));
        end = put_name(end, ",\"tls_cipher\":", record_name(record, RECORD_TLS_CIPHER));
        end = put_name(end, ",\"tls_client\":", record_name(record, RECORD_TLS_CLIENT));
    }
    end = put_name(end, ",\"pool\":", record_name(record, RECORD_POOL));
    end = put_name(end, ",\"backend\":", record_name(record, RECORD_BACKEND));
    end = put_number(end, ",\"bytes_in\":", record->bytes[0]);
    end = put_number(end, ",\"bytes_out\":", record->bytes[1]);
    end = put_number(end, ",\"queue_ms\":", record->queue_ms);
    end = put_milliseconds(end, ",\"connect_ms\":", record->connect_us);
    end = put_number(end, ",\"duration_ms\":", record->duration_ms);
    end = put_number(end, ",\"retries\":", record->retries);
    if (record->fast_status != FAST_STATUS_OFF)
        end = put_word(end, ",\"fast_path\":", fast_statuses[record->fast_status].name);
    end = put_word(end, ",\"ended_by\":", close_reasons[record->reason].ended_by);
    end = put_word(end, ",\"reason\":", close_reasons[record->reason].name);
    return (size_t)(stpcpy(end, "}\n") - line);
}
