/* Prints a page of the manual from the tables in the code. `make docs` runs it. */
#include <stdlib.h>
#include <string.h>

#include "admin/commands.h"
#include "admin/metrics.h"
#include "cli/cli.h"
#include "config/values.h"
#include "control/snapshot_builder.h"
#include "host/syscalls.h"
#include "telemetry/fast_status.h"

#define MOST_SCHEMAS 32

struct sections {
    const struct schema *schemas[MOST_SCHEMAS];
    size_t count;
};

static void add_section(struct sections *sections, const struct schema *schema)
{
    for (size_t index = 0; index < sections->count; index++)
        if (sections->schemas[index] == schema)
            return;
    sections->schemas[sections->count++] = schema;
    for (const struct setting *row = schema->settings; row < schema->settings + schema->count;
         row++)
        if (row->schema && row->schema->title && row->type != SETTING_POOL)
            add_section(sections, row->schema);
}

static void print_link(const char *before, const struct schema *schema)
{
    printf("%s[%s](#", before, schema->title);
    for (const char *letter = schema->title; *letter; letter++)
        putchar(*letter == ' ' ? '-' : *letter | ('a' - 'A'));
    putchar(')');
}

static void print_kind(const struct setting *row, const struct config_words *words)
{
    char text[VALUE_TEXT_SIZE];

    if (setting_is_number(row->type)) {
        value_describe(row, words, text);
        const char *range = strstr(text, "), from");
        printf("%s%s", range ? "a duration" : "", range ? range + strlen("),") : text);
        return;
    }
    if (!row->schema)
        printf("text");
    else if (!row->schema->title)
        printf("a list");
    else if (row->type == SETTING_LIST || row->type == SETTING_NAMED)
        print_link(row->type == SETTING_LIST ? "a list: " : "by name: ", row->schema);
    else
        print_link(row->type == SETTING_POOL ? "a name, or " : "", row->schema);
    printf("%s", row->may_be_off ? ", or \"off\"" : "");
}

static void print_settings(void)
{
    struct config_words words = implemented_words();
    struct sections sections = {0};

    puts("# Settings\n\n[Configuration](configuration.md) has the syntax. What a reload cannot "
         "change takes `--takeover`. `make docs` writes this "
         "page from `proxy/config/schema.c`.");
    add_section(&sections, &config_schema);
    for (size_t index = 0; index < sections.count; index++) {
        const struct schema *schema = sections.schemas[index];

        printf("\n## %s\n\n| Setting | Takes | Default | Meaning |\n|---|---|---|---|\n",
               schema->title);
        for (const struct setting *row = schema->settings; row < schema->settings + schema->count;
             row++) {
            printf("| `%s` | ", row->name);
            print_kind(row, &words);
            if (row->by_default)
                printf(" | `%s`", row->by_default);
            else
                printf(" | %s", row->example ? "required" : "none");
            printf(" | %s%s |\n", row->help, row->is_fixed ? ". A reload cannot change it" : "");
        }
    }
}

static void print_metrics(void)
{
    static const char *const titles[] = {"The process", "Workers",  "Listeners",
                                         "Pools",       "Backends", "Certificates"};

    puts("# Metrics\n\nWhat `/metrics` of the [status port](monitoring.md) has. `make docs` writes "
         "this page from `proxy/admin/metrics.c` and the tables in `proxy/telemetry/`.");
    for (enum scope scope = 0; scope < SCOPE_COUNT; scope++) {
        printf("\n## %s\n\n", titles[scope]);
        if (scopes[scope].labels)
            printf("Labels: %s.\n\n", scopes[scope].labels);
        puts("| Metric | Type | More labels | Meaning |\n|---|---|---|---|");
        for (size_t index = 0; metric_at(index); index++) {
            const struct metric *metric = metric_at(index);

            if (metric->scopes & 1U << scope)
                printf("| `%s%s` | %s | %s | %s |\n", scopes[scope].prefix, metric->name,
                       metric->type, metric->labels ? metric->labels : "", metric->help);
        }
    }
    puts("\n## Close reasons\n\n| Reason | Ended by | Both sides see | Meaning "
         "|\n|---|---|---|---|");
    for (const struct close_reason_info *reason = close_reasons;
         reason < close_reasons + CLOSE_REASON_COUNT; reason++)
        printf("| `%s` | %s | %s | %s |\n", reason->name, reason->ended_by,
               reason->whole ? "a clean end" : "a reset", reason->meaning);
    puts("\n## Fast path statuses\n\nWhere a session stands with the [fast path](fast-path.md). "
         "Those that are final are counted as outcomes.\n\n| Status | Final | Meaning "
         "|\n|---|---|---|");
    for (enum fast_status status = 0; status < FAST_STATUS_COUNT; status++)
        printf("| `%s` | %s | %s |\n", fast_statuses[status].name,
               status >= FAST_STATUS_ON ? "yes" : "no", fast_statuses[status].meaning);
}

static void print_man_entry(const char *prefix, const char *term, const char *arguments,
                            const char *help)
{
    printf(".TP\n\\fB%s%s\\fR%s", prefix, term,
           *term && *arguments && strncmp(arguments, "[=", 2) != 0 ? " " : "");
    for (; *arguments; arguments++)
        printf(*arguments == '-' ? "\\-" : "%c", *arguments);
    printf("\n%s\n", help);
}

static void print_man_page(void)
{
    puts(".\\\" Written by make docs.\n.TH MILLRACE 1 2027-01-02 \"millrace " MILLRACE_VERSION
         "\"\n"
         ".SH NAME\nmillrace \\- TCP proxy and load balancer\n.SH SYNOPSIS");
    for (size_t index = 0; cli_command_at(index); index++)
        print_man_entry("", "millrace", cli_command_at(index)->usage, cli_command_at(index)->help);
    puts(".SH DESCRIPTION\nmillrace relays TCP connections to the backends that its config lists.\n"
         "Both ends see what a direct connection would show them.\n"
         "ADDR is host:port, [v6]:port or unix:/path; to listen, :port means all addresses.\n"
         ".SH OPTIONS");
    for (size_t index = 0; cli_flag_at(index); index++) {
        const struct flag *flag = cli_flag_at(index);
        char prefix[sizeof("\\-x, \\-\\-")];

        snprintf(prefix, sizeof(prefix), flag->letter >= 'a' ? "\\-%c, \\-\\-" : "\\-\\-",
                 flag->letter);
        print_man_entry(prefix, flag->name, flag->value ? flag->value : "", flag->help);
    }
    puts(".SH COMMANDS OF CTL");
    for (size_t index = 0; admin_command_at(index); index++)
        print_man_entry("", admin_command_at(index)->name, admin_command_at(index)->arguments,
                        admin_command_at(index)->help);
    puts(".SH SIGNALS");
    print_man_entry("", "SIGTERM, SIGINT", "", "drain; a second one stops at once");
    print_man_entry("", "SIGHUP", "", "reload the config");
    print_man_entry("", "SIGUSR1", "", "reopen the access log");
    puts(".SH FILES");
    print_man_entry("", "/run/millrace/admin.sock", "",
                    "the default admin socket, or else millrace.sock in XDG_RUNTIME_DIR, or else "
                    "/tmp/millrace-UID/admin.sock");
    puts(".SH EXIT STATUS\n0, 1 for a failure, or 2 for wrong usage.\n.SH SEE ALSO\n"
         "The manual and the example configs, in share/doc/millrace.");
}

static void print_profile(void)
{
    syscalls_print_profile(stdout);
}

static const struct {
    const char *path;
    void (*print)(void);
} pages[] = {
    {"docs/settings.md", print_settings},
    {"docs/metrics.md", print_metrics},
    {"docs/millrace.1", print_man_page},
    {"deploy/seccomp/millrace.json", print_profile},
};

int main(int argc, char **argv)
{
    for (size_t index = 0; index < ARRAY_SIZE(pages); index++) {
        if (argc == 1)
            puts(pages[index].path);
        else if (strcmp(argv[1], pages[index].path) == 0)
            pages[index].print();
    }
    return EXIT_SUCCESS;
}
