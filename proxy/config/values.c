/* The syntax of each type of value: first those stored as numbers, then those stored as text. */
#include "config/values.h"

#include <ctype.h>
#include <inttypes.h>
#include <limits.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/text.h"

#define LONGEST_NUMBER 11 /* digits; such a number of days still fits in milliseconds */
#define QUANTITY_TEXT_SIZE 32
#define FIRST_STATUS 100
#define RATE_COUNT_BITS 32 /* a rate's period is above them; 0 stands for a second */
#define LONGEST_RATE_PERIOD 86400000

static const char *const booleans[] = {"false", "true", NULL};
static const char *const graces[] = {"cut", "keep", NULL};

/* In each table of units the largest comes first, and a NULL name last. */
struct unit {
    const char *name;
    int64_t size;
};

/* In milliseconds. */
static const struct unit units[] = {{"d", 86400000}, {"h", 3600000}, {"m", 60000},
                                    {"s", 1000},     {"ms", 1},      {0}};
/* In bits a second. */
static const struct unit bandwidth_units[] = {{"GiB/s", 8LL << 30},
                                              {"GB/s", 8000000000},
                                              {"Gbit/s", 1000000000},
                                              {"MiB/s", 8 << 20},
                                              {"MB/s", 8000000},
                                              {"Mbit/s", 1000000},
                                              {"KiB/s", 8 << 10},
                                              {"kB/s", 8000},
                                              {"KB/s", 8000},
                                              {"kbit/s", 1000},
                                              {"B/s", 8},
                                              {"bit/s", 1},
                                              {0}};

static bool is_duration(const struct setting *setting)
{
    return setting->type == SETTING_DURATION || setting->type == SETTING_GRACE;
}

/* Reads the digits at `*text` and moves past them. */
static bool take_digits(const char **text, int64_t *value)
{
    size_t length = strspn(*text, DIGITS);

    *value = strtoll(*text, NULL, 10);
    *text += length;
    return length > 0 && length <= LONGEST_NUMBER;
}

/* A number such as 1.5, which is `whole` + `fraction` / `scale`. */
struct decimal {
    int64_t whole;
    int64_t fraction;
    int64_t scale;
};

/* Reads the number at `*text`, and moves past it and a space that follows. */
static bool take_decimal(const char **text, struct decimal *number)
{
    *number = (struct decimal){.scale = 1};
    if (!take_digits(text, &number->whole))
        return false;
    if (**text == '.') {
        const char *digit = ++*text;

        if (!take_digits(text, &number->fraction))
            return false;
        for (; digit < *text; digit++)
            number->scale *= 10;
    }
    *text += **text == ' ';
    return true;
}

/* The parts of "1m30s" must come in falling order, so "1s1m" and "1m1m" are refused as slips. */
bool config_parse_duration(const char *text, int64_t *value)
{
    const struct unit *unit = units;
    struct decimal number;

    *value = 0;
    while (take_decimal(&text, &number)) {
        size_t length = strspn(text, "dhms");

        while (unit->name &&
               (strlen(unit->name) != length || memcmp(text, unit->name, length) != 0))
            unit++;
        if (!unit->name || number.fraction * unit->size % number.scale != 0)
            return false;
        *value += number.whole * unit->size + number.fraction * unit->size / number.scale;
        text += length;
        if (!*text)
            return true;
        text += *text == ' ';
        unit++;
    }
    return false;
}

/* Only "bit" may be written in any case: Mb and MB differ eightfold. */
static bool parse_bandwidth(const char *text, int64_t *value)
{
    struct decimal number;

    if (!take_decimal(&text, &number))
        return false;
    for (const struct unit *unit = bandwidth_units; unit->name; unit++) {
        if ((strstr(unit->name, "bit") ? strcasecmp : strcmp)(text, unit->name) != 0)
            continue;
        double size = (double)unit->size;
        double bits =
            (double)number.whole * size + (double)number.fraction * size / (double)number.scale;
        *value = (int64_t)MIN(bits / CHAR_BIT, 1e18);
        return true;
    }
    return false;
}

static bool parse_number(const struct setting *setting, const char *text, int64_t *value)
{
    bool is_hex = setting->type != SETTING_MODE && strncasecmp(text, "0x", 2) == 0;
    const char *digits = is_hex ? text + 2 : text;
    char *end;

    *value = strtoll(digits, &end, is_hex ? 16 : setting->type == SETTING_MODE ? 8 : 10);
    return isxdigit((unsigned char)*digits) && !*end;
}

struct rate config_rate(int64_t value)
{
    return (struct rate){value & UINT32_MAX, value >> RATE_COUNT_BITS ?: 1000};
}

/* Reads "10/m" or "3/10s". */
static bool parse_rate(const struct setting *setting, const char *text, int64_t *value)
{
    char duration[QUANTITY_TEXT_SIZE];
    int64_t period;

    if (!take_digits(&text, value) || *value < setting->min || *value > setting->max)
        return false;
    text += strspn(text, " ");
    if (*text++ != '/')
        return false;
    text += strspn(text, " ");
    snprintf(duration, sizeof(duration), "%s%s", isdigit((unsigned char)*text) ? "" : "1", text);
    if (!config_parse_duration(duration, &period) || period < 1000 || period > LONGEST_RATE_PERIOD)
        return false;
    *value |= (period == 1000 ? 0 : period) << RATE_COUNT_BITS;
    return true;
}

static bool parse_word(const char *const *words, const char *text, int64_t *value)
{
    for (*value = 0; words[*value]; ++*value)
        if (strcasecmp(words[*value], text) == 0)
            return true;
    return false;
}

bool value_parse(const struct setting *setting, const struct config_words *words, const char *text,
                 int64_t *value)
{
    if (setting->may_be_auto && strcasecmp(text, "auto") == 0) {
        *value = CONFIG_AUTO;
        return true;
    }
    if (setting->may_be_off && strcasecmp(text, "off") == 0) {
        *value = NEVER;
        return true;
    }
    if (setting->type == SETTING_BOOLEAN)
        return parse_word(booleans, text, value);
    if (setting->type == SETTING_CHOICE)
        return parse_word(setting_words(setting, words), text, value);
    if (setting->type == SETTING_GRACE && parse_word(graces, text, value)) {
        *value *= NEVER;
        return true;
    }
    if (setting->type == SETTING_RATE && strchr(text, '/'))
        return parse_rate(setting, text, value);
    bool parsed = is_duration(setting)                 ? config_parse_duration(text, value)
                  : setting->type == SETTING_BANDWIDTH ? parse_bandwidth(text, value)
                                                       : parse_number(setting, text, value);
    return parsed && *value >= setting->min && *value <= setting->max;
}

/* Writes a duration or a bandwidth in quotes, in the largest unit that makes it a whole number. */
static const char *format_quantity(const struct setting *setting, int64_t value,
                                   char text[QUANTITY_TEXT_SIZE])
{
    const struct unit *unit = is_duration(setting) ? units : bandwidth_units;

    value *= is_duration(setting) ? 1 : CHAR_BIT;
    while (value % unit->size != 0)
        unit++;
    snprintf(text, QUANTITY_TEXT_SIZE, "\"%" PRId64 "%s\"", value / unit->size,
             value ? unit->name : "s");
    return text;
}

static void format_rate(struct rate rate, char text[VALUE_TEXT_SIZE])
{
    char period[QUANTITY_TEXT_SIZE];
    const char *start =
        format_quantity(&(struct setting){.type = SETTING_DURATION}, rate.period, period) + 1;

    start += start[0] == '1' && !isdigit((unsigned char)start[1]);
    snprintf(text, VALUE_TEXT_SIZE, "\"%" PRId64 "/%s", rate.count, start);
}

void value_format(const struct setting *setting, const struct config_words *words, int64_t value,
                  char text[VALUE_TEXT_SIZE])
{
    if (setting->type == SETTING_GRACE && (value == 0 || value == NEVER))
        snprintf(text, VALUE_TEXT_SIZE, "\"%s\"", graces[value == NEVER]);
    else if (value == CONFIG_AUTO || value == NEVER)
        snprintf(text, VALUE_TEXT_SIZE, "\"%s\"", value == NEVER ? "off" : "auto");
    else if (setting->type == SETTING_BOOLEAN)
        snprintf(text, VALUE_TEXT_SIZE, "%s", booleans[value]);
    else if (setting->type == SETTING_CHOICE)
        snprintf(text, VALUE_TEXT_SIZE, "\"%s\"", setting_words(setting, words)[value]);
    else if (is_duration(setting) || setting->type == SETTING_BANDWIDTH)
        format_quantity(setting, value, text);
    else if (setting->type == SETTING_RATE && value >> RATE_COUNT_BITS)
        format_rate(config_rate(value), text);
    else if (setting->type == SETTING_MODE)
        snprintf(text, VALUE_TEXT_SIZE, "\"%04o\"", (unsigned)value);
    else
        snprintf(text, VALUE_TEXT_SIZE, "%" PRId64, value);
}

PRINTF_LIKE(2) static void append(char text[VALUE_TEXT_SIZE], const char *format, ...)
{
    size_t used = strlen(text);
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text + used, VALUE_TEXT_SIZE - used, format, arguments);
    va_end(arguments);
}

void value_describe(const struct setting *setting, const struct config_words *words,
                    char text[VALUE_TEXT_SIZE])
{
    char low[QUANTITY_TEXT_SIZE];
    char high[QUANTITY_TEXT_SIZE];

    text[0] = '\0';
    if (setting->type == SETTING_BOOLEAN)
        append(text, "true or false");
    else if (setting->type == SETTING_MODE)
        append(text, "permissions in octal, as in \"0660\"");
    else if (setting->type == SETTING_NUMBER || setting->type == SETTING_RATE)
        append(text, "a whole number from %" PRId64 " to %" PRId64, setting->min, setting->max);
    else if (is_duration(setting))
        append(text, "a duration with a unit (ms, s, m, h or d), from %s to %s",
               format_quantity(setting, setting->min, low),
               format_quantity(setting, setting->max, high));
    else if (setting->type == SETTING_BANDWIDTH)
        append(text,
               "a bandwidth in bytes (kB/s, MB/s, GB/s, KiB/s, MiB/s or GiB/s) or in bits (kbit/s, "
               "Mbit/s or Gbit/s), from %s to %s",
               format_quantity(setting, setting->min, low),
               format_quantity(setting, setting->max, high));
    else
        for (const char *const *word = setting_words(setting, words); *word; word++)
            append(text, "%s\"%s\"", !*text ? "" : word[1] ? ", " : " or ", *word);
    if (setting->type == SETTING_RATE)
        append(text, " for each second, or one with a period from 1s to 1d, as in \"10/m\", "
                     "\"100/h\" or \"3/10s\"");
    if (setting->type == SETTING_GRACE)
        append(text, ", or \"keep\" or \"cut\"");
    if (setting->may_be_auto)
        append(text, ", or \"auto\"");
    if (setting->may_be_off)
        append(text, ", or \"off\"");
}

static const char *check_service(const char *name)
{
    return text_consists_of(name, NAME_CHARACTERS ".-") && strlen(name) < HOST_SIZE
               ? NULL
               : "write srv: and the record's name, without a port, as in srv:_db._tcp.example.com";
}

static const char *check_dns_server(const char *text)
{
    struct endpoint endpoint;
    struct peer ip;

    if (peer_parse(&ip, text) || (!endpoint_parse(&endpoint, text) &&
                                  endpoint_is_single(&endpoint) && peer_parse(&ip, endpoint.host)))
        return NULL;
    return "write an IP address, with or without a port, as in 192.0.2.53:53";
}

static bool is_word(const char *text)
{
    const char *end = text;

    while (isgraph((unsigned char)*end))
        end++;
    return end > text && !*end;
}

bool parse_statuses(const char *text, bool passes[CONFIG_STATUS_LIMIT])
{
    char *next;

    do {
        long first = strtol(text, &next, 10);

        next += strspn(next, " ");
        long last = *next == '-' ? strtol(next + 1, &next, 10) : first;
        if (first < FIRST_STATUS || last < first || last >= CONFIG_STATUS_LIMIT)
            return false;
        while (first <= last)
            passes[first++] = true;
        text = next + strspn(next, ", ");
    } while (*text && text > next);
    return !*text;
}

size_t parse_hex(const char *hex, char *bytes)
{
    size_t length = 0;

    for (; *(hex += strspn(hex, " ")); hex += 2, length++) {
        if (!isxdigit((unsigned char)hex[0]) || !isxdigit((unsigned char)hex[1]))
            return 0;
        if (bytes)
            bytes[length] = (char)strtol((char[]){hex[0], hex[1], '\0'}, NULL, 16);
    }
    return length;
}

static const char *check_endpoint(const char *text, enum setting_type type)
{
    struct endpoint endpoint;
    const char *problem = endpoint_parse(&endpoint, text);

    if (problem || endpoint.is_unix)
        return problem;
    if (type == SETTING_ADDRESS && !endpoint.host[0])
        return "the host is missing; write host:port, as in 127.0.0.1:8080";
    if (type == SETTING_ADDRESS && endpoint.port != endpoint.last_port)
        return "a backend has one port; for the port that the client connected to write host:*";
    if (type == SETTING_BIND && endpoint.port == 0)
        return "only a backend's port may be *; write a port, or a range as in :8000-8099";
    if (type == SETTING_SINGLE_BIND && !endpoint_is_single(&endpoint))
        return "write one port";
    return NULL;
}

static const char *check_backend(const char *text)
{
    if (config_service_name(text))
        return check_service(config_service_name(text));
    if (strncmp(text, CONFIG_K8S_SCHEME, strlen(CONFIG_K8S_SCHEME)) != 0 ||
        text_consists_of(text + strlen(CONFIG_K8S_SCHEME), DIGITS))
        return check_endpoint(text, SETTING_ADDRESS);
    return config_k8s_address(text, &(struct k8s_address){0})
               ? NULL
               : "write k8s:NAMESPACE/SERVICE:PORT in lower case, with a port's name or number";
}

static const char *check_server_name(const char *text)
{
    const char *name = strncmp(text, "*.", 2) == 0 ? text + 2 : text;

    if (strchr(name, '*') || (name != text && !*name))
        return "a wildcard is *. and a domain, as in *.example.com; for any name leave sni out";
    if (name[0] == '.' || strstr(name, ".."))
        return "a label is empty; for all names under a domain write *.example.com";
    if (name[strspn(name, NAME_CHARACTERS ".-")] || strlen(text) > HOST_SIZE)
        return "write one host name, without scheme or port, and an international one as xn--";
    return NULL;
}

static const char *check_by_type(const struct setting *setting, const char *text)
{
    switch (setting->type) {
    case SETTING_BIND:
    case SETTING_SINGLE_BIND:
        return check_endpoint(text, setting->type);
    case SETTING_ADDRESS:
        return check_backend(text);
    case SETTING_DNS_SERVER:
        return check_dns_server(text);
    case SETTING_WORD:
        return is_word(text) ? NULL : "write one word, in ASCII";
    case SETTING_URL_PATH:
        return *text == '/' && is_word(text)
                   ? NULL
                   : "begin with /, and write spaces and other special characters as in %20";
    case SETTING_STATUSES:
        return parse_statuses(text, (bool[CONFIG_STATUS_LIMIT]){0})
                   ? NULL
                   : "write codes from 100 to 599, or ranges of them, as in \"200-299,401\"";
    case SETTING_HEX:
        return parse_hex(text, NULL) > 0
                   ? NULL
                   : "write pairs of hexadecimal digits, as in \"0d0a\" or \"0d 0a\"";
    case SETTING_PREFIX:
        return prefix_parse(&(struct prefix){0}, text);
    case SETTING_SERVER_NAME:
        return check_server_name(text);
    case SETTING_PROTOCOL:
        return *text && !strpbrk(text, ", ") && strlen(text) <= UINT8_MAX
                   ? NULL
                   : "write each protocol by itself, as in [\"h2\", \"http/1.1\"]";
    case SETTING_CLIENT_NAME:
        return *text && !strpbrk(text, "*, \t\r\n") && strlen(text) <= UINT8_MAX &&
                       (!strchr(text, ':') || strstr(text, "://") || !strncmp(text, "urn:", 4))
                   ? NULL
                   : "write each DNS name or URI whole and by itself, as in [\"app.example.com\", "
                     "\"spiffe://example.com/app\"]";
    case SETTING_SOURCE:
        return strcmp(text, "client") == 0 || peer_parse(&(struct peer){0}, text)
                   ? NULL
                   : "write an IP address without a port, or \"client\"";
    default:
        return *text ? NULL : "it must not be empty";
    }
}

const char *setting_check_text(const struct setting *setting, const char *text)
{
    enum setting_type type = setting->type;
    const char *problem = check_by_type(setting, text);
    bool is_ip = type == SETTING_SOURCE || type == SETTING_DNS_SERVER;
    bool is_item = is_ip || type == SETTING_BIND || type == SETTING_ADDRESS ||
                   type == SETTING_PREFIX || type == SETTING_SERVER_NAME;

    if (is_item && (problem ? strpbrk(text, ",;") || (strchr(text, ' ') && !strstr(text, " - "))
                            : !!strstr(text, ",unix:")))
        return "a string holds one value, without commas or spaces; for several write a list, as "
               "in "
               "[\"first\", \"second\"]";
    if (problem && is_ip && strchr(text, '%'))
        return "an address with a zone (%) cannot be used here; write one that needs none";
    return problem;
}

/* `name` follows a "${". Returns what follows the "}", or NULL. */
static const char *expand_variable(const char *name, struct text_buffer *output,
                                   char problem[VALUE_TEXT_SIZE])
{
    char variable[VALUE_TEXT_SIZE];
    size_t length = strspn(name, NAME_CHARACTERS);
    const char *end = strchr(name, '}');
    bool has_default = strncmp(name + length, ":-", 2) == 0;

    if (!end || length == 0 || length >= sizeof(variable) ||
        (name + length != end && !has_default)) {
        append(problem, "write a variable as ${NAME} or ${NAME:-default}, and $${ for a plain ${");
        return NULL;
    }
    snprintf(variable, sizeof(variable), "%.*s", (int)length, name);
    const char *value = getenv(variable);
    if (has_default && (!value || !*value)) {
        text_buffer_add(output, name + length + 2, (size_t)(end - name) - length - 2);
    } else if (value) {
        text_buffer_add(output, value, strlen(value));
    } else {
        append(problem, "%s is not set in the environment; set it, or write ${%s:-default}",
               variable, variable);
        return NULL;
    }
    return end + 1;
}

bool value_expand(const char *text, struct text_buffer *output, char problem[VALUE_TEXT_SIZE])
{
    problem[0] = '\0';
    do {
        size_t plain = *text == '$' ? 1 : strcspn(text, "$");

        if (strncmp(text, "$${", 3) == 0) {
            text_buffer_add(output, "${", 2);
            text += 3;
        } else if (strncmp(text, "${", 2) == 0) {
            text = expand_variable(text + 2, output, problem);
        } else {
            text_buffer_add(output, text, plain);
            text += plain;
        }
    } while (text && *text);
    return text && !output->has_failed;
}
