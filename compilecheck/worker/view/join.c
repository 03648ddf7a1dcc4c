/* Loaded into every program that has a trial's variables. If a daemon has started the program outside the trial's
   private view, as srun's does, this has it enter the view before it runs. */

#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#define MARK 0x636F6D70 /* as in filters.py */

__attribute__((constructor)) static void join(int count, char **words) {
    char *python = getenv("COMPILECHECK_PYTHON"), *script = getenv("COMPILECHECK_JOIN");
    if (!python || !script || syscall(SYS_getpriority, MARK, 0) >= 0) return;

    char program[4096] = {0}, *command[count + 6];
    command[0] = python, command[1] = "-I", command[2] = "-S", command[3] = script, command[4] = program;
    for (int n = 0; n <= count; n++) command[n + 5] = words[n];
    unsetenv("COMPILECHECK_JOIN"); /* or that Python would come here too */
    if (readlink("/proc/self/exe", program, sizeof program - 1) > 0) execv(python, command);
    perror("compilecheck stopped a task whose writes it could not keep private");
    _exit(1);
}
