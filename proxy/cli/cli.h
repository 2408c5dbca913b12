#pragma once

/* Parses the command line, runs the command, and returns the exit status. */
int cli_main(int argc, char **argv);
