/* The tables of commands and flags, and the parser and help that follow from them. */
#include "cli/cli.h"

#include <errno.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>

#include "admin/commands.h"

/* Returned in place of an exit status while parsing goes on. */
#define KEEP_GOING (-1)

static const struct command commands[] = {
    {"", "clbHFOS", false, command_run, "-c FILE | -l ADDR -b ADDR..", "run in the foreground"},
    {"check", "clbHFP", false, command_check, "check -c FILE [--print]",
     "validate a config offline"},
    {"ctl", "cSJWT", true, command_ctl, "ctl COMMAND [--json]", "ask or steer a running instance"},
    {"top", "cS", false, command_top, "top", "watch it live; q quits"},
    {"probe", "cSH", false, command_probe, "probe", "exit 0 if it is ready"},
    {"doctor", "cJ", false, command_doctor, "doctor [-c FILE]",
     "show what this host allows, and how to get the rest"},
    {"profile", "W", true, command_profile, "profile [FILE [--wait]]",
     "print or install the seccomp profile for containers"},
};

static const struct flag flags[] = {
    {'c', "config", "FILE", "the config file"},
    {'l', "listen", "ADDR", "listen here, without a file; repeatable; or MILLRACE_LISTEN"},
    {'b', "backend", "ADDR", "forward here, without a file; repeatable; or MILLRACE_BACKENDS"},
    {'H', "status", "ADDR", "the status port, without a file; or MILLRACE_STATUS"},
    {'F', "fast-path", "[=auto]",
     "have the kernel carry sessions, without a file; or MILLRACE_FAST_PATH"},
    {'O', "takeover", NULL, "take listeners and live sessions from the running instance"},
    {'P', "print", NULL, "check: show every effective value"},
    {'S', "socket", "PATH", "the admin socket to ask, or with -l to open, if not the default"},
    {'J', "json", NULL, "ctl, doctor: answer in JSON"},
    {'W', "wait", NULL, "ctl backend drain: until it has no session; profile: until SIGTERM"},
    {'T', "timeout", "TIME", "with --wait: fail after this long, as in 30s"},
    {'h', "help", NULL, "show this help"},
    {'V', "version", NULL, "show the version"},
};

const struct command *cli_command_at(size_t index)
{
    return index < ARRAY_SIZE(commands) ? &commands[index] : NULL;
}

const struct flag *cli_flag_at(size_t index)
{
    return index < ARRAY_SIZE(flags) ? &flags[index] : NULL;
}

static int print_help(void)
{
    char left[64];

    puts("millrace is a TCP proxy and load balancer.\n\nUsage:");
    for (size_t index = 0; index < ARRAY_SIZE(commands); index++)
        printf("  millrace %-30s %s\n", commands[index].usage, commands[index].help);
    puts("\nOptions:");
    for (const struct flag *flag = flags; flag < flags + ARRAY_SIZE(flags); flag++) {
        char short_form[] = {'-', flag->letter, ',', '\0'};

        snprintf(left, sizeof(left), "%3s --%s%s%s", flag->letter >= 'a' ? short_form : "",
                 flag->name, flag_value_is_optional(flag) ? "" : " ",
                 flag->value ? flag->value : "");
        printf("  %-22s %s\n", left, flag->help);
    }
    puts("\nCommands of ctl:");
    for (size_t index = 0; admin_command_at(index); index++) {
        const struct admin_command *command = admin_command_at(index);

        printf("  %s %s\n      %s\n", command->name, command->arguments, command->help);
    }
    puts("\nADDR is host:port or [v6]:port; to listen, :port means all addresses.\n"
         "Each further -l after a -b begins another listener, with the -b that follow it.\n"
         "SIGHUP reloads. SIGTERM and SIGINT drain; a second one stops at once.");
    return EXIT_SUCCESS;
}

static int append_address(char **list, const char *address)
{
    char *longer;

    if (asprintf(&longer, "%s,%s", *list ? *list : "", address) < 0) {
        text_complain("out of memory");
        return EXIT_FAILURE;
    }
    free(*list);
    *list = longer;
    return KEEP_GOING;
}

/* The flag that began a pair begins the next one, once the other has been given. */
static int add_address_flag(struct options *options, int letter)
{
    struct address_flags *pair = &options->addresses[options->last_pair];

    if (pair->binds && pair->backends && letter == pair->first_letter) {
        if (options->last_pair + 1 == ARRAY_SIZE(options->addresses))
            return command_usage_error("flags can give 64 listeners at most; use -c FILE");
        pair = &options->addresses[++options->last_pair];
    }
    pair->first_letter = pair->first_letter ?: letter;
    return append_address(letter == 'l' ? &pair->binds : &pair->backends, optarg);
}

/* Flags that are left over after a single pair belong to it, as in -b A -l B -b C. After several,
 * nothing says where they belong. */
static int close_pairs(struct options *options)
{
    struct address_flags *first = options->addresses;
    const struct address_flags *last = first + options->last_pair;

    if (last == first || (last->binds && last->backends))
        return KEEP_GOING;
    if (options->last_pair > 1)
        return command_usage_error("for several listeners, give each -l its own -b, as in "
                                   "-l :80 -b web:80 -l :25 -b mail:25");
    options->last_pair = 0;
    return last->binds ? append_address(&first->binds, last->binds)
                       : append_address(&first->backends, last->backends);
}

static int apply_flag(struct options *options, int letter)
{
    switch (letter) {
    case 'c':
        if (options->config_path)
            return command_usage_error("give -c once; that file can @include others");
        options->config_path = optarg;
        return KEEP_GOING;
    case 'l':
    case 'b':
        return add_address_flag(options, letter);
    case 'S':
        options->socket_path = optarg;
        return KEEP_GOING;
    case 'H':
        options->status = optarg;
        return KEEP_GOING;
    case 'F':
        options->fast_path = optarg ?: "true";
        return KEEP_GOING;
    case 'T':
        options->timeout = optarg;
        return KEEP_GOING;
    case 'W':
        options->wait = true;
        return KEEP_GOING;
    case 'O':
        options->takeover = true;
        return KEEP_GOING;
    case 'P':
        options->print = true;
        return KEEP_GOING;
    case 'J':
        options->json = true;
        return KEEP_GOING;
    case 'V':
        puts("millrace " MILLRACE_VERSION);
        return EXIT_SUCCESS;
    default:
        return print_help();
    }
}

static int reject_flag(int letter, const char *argument)
{
    char problem[TEXT_LINE_SIZE];

    if (letter == ':')
        text_print(problem, "%s needs a value", argument);
    else if (optopt && strncmp(argument, "--", 2) != 0)
        text_print(problem, "unknown option -%c", optopt);
    else
        text_print(problem, "unknown option %s", argument);
    return command_usage_error(problem);
}

/* Sets `given` for each letter that appears. */
static int parse_flags(int argc, char **argv, struct options *options, bool given[UCHAR_MAX + 1])
{
    struct option long_forms[ARRAY_SIZE(flags) + 1] = {0};
    int status = KEEP_GOING;
    int letter;

    for (const struct flag *flag = flags; flag < flags + ARRAY_SIZE(flags); flag++) {
        int argument = flag_value_is_optional(flag) ? optional_argument : flag->value != NULL;

        long_forms[flag - flags] = (struct option){flag->name, argument, NULL, flag->letter};
    }
    while (status == KEEP_GOING &&
           (letter = getopt_long(argc, argv, ":c:l:b:h", long_forms, NULL)) != -1) {
        given[letter] = true;
        status = letter == ':' || letter == '?' ? reject_flag(letter, argv[optind - 1])
                                                : apply_flag(options, letter);
    }
    return status == KEEP_GOING ? close_pairs(options) : status;
}

static const struct command *find_command(const char *name, char problem[TEXT_LINE_SIZE])
{
    struct suggestion suggestion = {.typed = name};

    for (size_t index = 0; index < ARRAY_SIZE(commands); index++) {
        if (strcmp(commands[index].name, name) == 0)
            return &commands[index];
        if (*commands[index].name)
            suggestion_offer(&suggestion, commands[index].name);
    }
    if (suggestion.nearest)
        text_print(problem, "unknown command %s; did you mean %s?", name, suggestion.nearest);
    else
        text_print(problem, "unknown command %s; a config file goes after -c", name);
    return NULL;
}

static int dispatch(int count, char **words, struct options *options, const bool *given)
{
    char problem[TEXT_LINE_SIZE] = "";
    const struct command *command = find_command(count > 0 ? words[0] : "", problem);

    if (options->fast_path && count > 0 && strcmp(words[count - 1], "auto") == 0)
        return command_usage_error("--fast-path takes its value after =, as in --fast-path=auto");
    if (!command)
        return command_usage_error(problem);
    options->words = (const char *const *)words + (count > 0);
    options->word_count = (size_t)MAX(count - 1, 0);
    if (options->word_count > 0 && !command->takes_words)
        text_print(problem, "unexpected %s; a config file goes after -c", options->words[0]);
    for (const struct flag *flag = flags; flag < flags + ARRAY_SIZE(flags); flag++)
        if (given[(unsigned char)flag->letter] && !strchr(command->flags, flag->letter))
            text_print(problem, "--%s does not go with: millrace %s", flag->name, command->usage);
    return *problem ? command_usage_error(problem) : command->run(options);
}

int cli_main(int argc, char **argv)
{
    struct options options = {0};
    bool given[UCHAR_MAX + 1] = {0};
    int status = parse_flags(argc, argv, &options, given);

    if (status == KEEP_GOING)
        status = dispatch(argc - optind, argv + optind, &options, given);
    for (size_t index = 0; index < ARRAY_SIZE(options.addresses); index++) {
        free(options.addresses[index].binds);
        free(options.addresses[index].backends);
    }
    if (fflush(stdout) == 0 && !ferror(stdout))
        return status;
    if (errno != EPIPE)
        text_complain("cannot write the output: %s", strerror(errno));
    return EXIT_FAILURE;
}
