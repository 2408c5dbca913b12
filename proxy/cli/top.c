/* millrace top: polls the instance and drives the terminal. Without one, it prints a single
 * screen. */
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <termios.h>
#include <unistd.h>

#include "cli/client.h"
#include "cli/top_view.h"

#define PERIOD_MS 1000
#define FRAME_ROWS 17 /* the first two lines, and three above each table */
#define PLAIN_ROWS 20

#define ENTER_SCREEN "\033[?1049h\033[?25l"
#define LEAVE_SCREEN "\033[?25h\033[?1049l"
#define HOME "\033[H"
#define CLEAR_BELOW "\033[J"

/* The latest replies. */
struct top {
    struct ctl_client client;
    struct top_replies replies;
};

/* The screen does without the clients if that command fails, as it does on an older instance. */
static bool refresh(struct top *top)
{
    struct top_replies *replies = &top->replies;

    json_decref(replies->earlier);
    json_decref(replies->clients);
    json_decref(replies->sessions);
    *replies = (struct top_replies){.earlier = replies->status};
    replies->status = client_ask(&top->client, (const char *[]){"status", NULL});
    if (!replies->status)
        return false;
    replies->clients = client_ask(&top->client, (const char *[]){"clients", NULL});
    replies->sessions = client_ask(
        &top->client, (const char *[]){"sessions", "min_rate=1", "sort=rate", "limit=50", NULL});
    return replies->sessions;
}

static void draw(const struct top *top)
{
    struct winsize size = {.ws_row = 24, .ws_col = 80};
    char *text = NULL;
    size_t length;
    FILE *frame = open_memstream(&text, &length);

    if (!frame)
        return;
    ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
    if (top->replies.sessions)
        top_view_print(frame, &top->replies, (size_t)MAX((size.ws_row - FRAME_ROWS) / 5, 2));
    else
        fprintf(frame, "%s\n", top->client.problem);
    fclose(frame);
    fputs(HOME CLEAR_BELOW, stdout);
    char *rest = text;
    for (int row = 0; rest && *rest && row < size.ws_row; row++)
        printf("%s%.*s", row ? "\r\n" : "", size.ws_col, strsep(&rest, "\n"));
    fflush(stdout);
    free(text);
}

/* Waits for the next refresh, a key or a signal. False when it is time to quit. */
static bool wait_a_period(int signals)
{
    struct pollfd inputs[] = {{STDIN_FILENO, POLLIN, 0}, {signals, POLLIN, 0}};
    struct signalfd_siginfo signal;
    char key;

    poll(inputs, ARRAY_SIZE(inputs), PERIOD_MS);
    if (inputs[1].revents)
        return read(signals, &signal, sizeof(signal)) > 0 && signal.ssi_signo == SIGWINCH;
    return !inputs[0].revents || (read(STDIN_FILENO, &key, 1) == 1 && key != 'q');
}

/* Redraws until told to quit. A failed request is only shown, so top rides out a restart. */
static void run_on_terminal(struct top *top, const struct termios *original)
{
    static const int handled[] = {SIGINT, SIGTERM, SIGQUIT, SIGHUP, SIGWINCH};
    struct termios raw = *original;
    sigset_t mask;

    sigemptyset(&mask);
    for (size_t index = 0; index < ARRAY_SIZE(handled); index++)
        sigaddset(&mask, handled[index]);
    sigprocmask(SIG_BLOCK, &mask, NULL);
    int signals = signalfd(-1, &mask, SFD_CLOEXEC);
    raw.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
    raw.c_cc[VSUSP] = _POSIX_VDISABLE; /* the shell would come back on our screen */
    tcsetattr(STDIN_FILENO, TCSANOW, &raw);
    setvbuf(stdout, NULL, _IOFBF, 64 * KIB);
    fputs(ENTER_SCREEN, stdout);
    for (draw(top); wait_a_period(signals); draw(top))
        refresh(top);
    fputs(LEAVE_SCREEN, stdout);
    tcsetattr(STDIN_FILENO, TCSANOW, original);
    close(signals);
}

int command_top(const struct options *options)
{
    struct top top = {0};
    struct termios original;

    if (!client_locate(&top.client, options))
        return EXIT_FAILURE;
    bool works = refresh(&top);
    if (works && isatty(STDOUT_FILENO) && tcgetattr(STDIN_FILENO, &original) == 0)
        run_on_terminal(&top, &original);
    else if (works && usleep(PERIOD_MS * 1000) == 0 && (works = refresh(&top)))
        top_view_print(stdout, &top.replies, PLAIN_ROWS);
    if (!works)
        text_complain("%s", top.client.problem);
    json_decref(top.replies.status);
    json_decref(top.replies.earlier);
    json_decref(top.replies.clients);
    json_decref(top.replies.sessions);
    return works ? EXIT_SUCCESS : EXIT_FAILURE;
}
