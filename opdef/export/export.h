/* Made by opdef for $machine. Link with $name.o and -lm. */
#ifndef OPDEF_${name}_H
#define OPDEF_${name}_H

#define ${NAME}_WORKSPACE_BYTES $workspace_bytes

#ifdef __cplusplus
extern "C" {
#endif

/*
${inputs}${outputs} *
 * Arrays are C-contiguous, and the workspace is aligned to 64 bytes. An output and the workspace
 * overlap nothing else. Returns 0, 1 for an index out of range, or 2 if memory ran out.
 */
int $name(const void *const *inputs, void *const *outputs, void *workspace);

#ifdef __cplusplus
}
#endif

#endif
