/* Lines for the user. A host may redirect stderr while it loads a model, as llama-cpp-python does,
 * so a line written meanwhile is written again once stderr is what the process started with. */
#ifndef QUANTJIT_LLAMA_MESSAGES_H
#define QUANTJIT_LLAMA_MESSAGES_H

void say(const char* line);
void repeat_missed_lines(void);

#endif
