"""This module writes a policy as a header and a source file of C99."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from string import Template

import jax
import jax.numpy as jnp
import numpy as np

from rollick.core import MASK
from rollick.errors import Refused
from rollick.policy.export import c_vectors
from rollick.policy.export.c_loops import Program, array, check_exact, write_array
from rollick.policy.export.c_operations import FUNCTIONS, write_graph
from rollick.policy.export.function import PolicyFunction, Status
from rollick.policy.export.inputs import Input
from rollick.policy.graph import Arrays, trace
from rollick.spaces.rows import columns_for, observed_shapes
from rollick.spaces.structure import Shapes

FIRST_LINE = "/* Written by rollick export. Export the policy again rather than edit this."
MOST_STACK = 16 * 1024  # bytes, above which an array is static

HEADER = Template("""\
$first_line
 *
$description
 */
#ifndef ROLLICK_${NAME}_H
#define ROLLICK_${NAME}_H

/* Each size is a count of floats. */
$sizes

/* What ${name}_act returns. */
$statuses

#ifdef __cplusplus
extern "C" {
#endif

/* Write the greedy action for an observation, and move the state on.
 *
 * $state_note
 * If this returns anything but 0, the action and the state are left as they were.
 * $storage_note
 */
int ${name}_act(const float *observation, float *action, float *state);

/* The same, with ${NAME}_WORK_SIZE floats of yours to work in. They need no first value. */
int ${name}_act_in(const float *observation, float *action, float *state, float *work);

/* Play the test vectors. Return 0, or the first step that went wrong, counting from 1. */
int ${name}_self_test(void);

#ifdef __cplusplus
}
#endif

#endif
""")

# The source repeats the header, so that it builds alone and under any file name.
SOURCE = Template("""\
$header
#include <math.h>

#if (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__) || defined(_M_FP_FAST)
#error "Fast maths removes the checks for NaN. Build this file with -fno-fast-math or /fp:precise."
#endif

$definitions
int ${name}_act_in(const float *observation, float *action, float *state, float *work)
{
$body
    return 0;
}

int ${name}_act(const float *observation, float *action, float *state)
{
    ${work_storage}float work[${NAME}_WORK_SIZE];
    return ${name}_act_in(observation, action, state, work);
}

#ifndef ${NAME}_NO_SELF_TEST

/* One episode, as rollick played it. The observation of NaN has to change nothing. */
$vectors
int ${name}_self_test(void)
{
    ${test_storage}float action[${NAME}_ACTION_SIZE], state[${NAME}_STATE_SIZE];
    for (int i = 0; i < ${NAME}_STATE_SIZE; ++i) {
        state[i] = 0.0f;
    }
    for (int step = 0; step < $steps; ++step) {
        const float *observation = ${name}_test_observations + step * ${NAME}_OBSERVATION_SIZE;
        const float *expected = ${name}_test_actions + step * ${NAME}_ACTION_SIZE;
        const int status = ${name}_act(observation, action, state);
        if (status != (step == $refused_step ? ${NAME}_NOT_FINITE : ${NAME}_OK)) {
            return step + 1;
        }
        for (int i = 0; i < ${NAME}_ACTION_SIZE; ++i) {
            if (!(fabsf(action[i] - expected[i]) <= ${name}_test_tolerances[i])) {
                return step + 1;
            }
        }
    }
    return 0;
}

#endif
""")


def check_name(name: str) -> None:
    if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z][A-Za-z0-9]*(_[A-Za-z0-9]+)*", name)):
        raise Refused(
            f"{name!r} cannot begin the names in a C program. Give ASCII letters and digits, with "
            "a letter first and any single underscores between them, such as left_arm."
        )


def write_c(function: PolicyFunction, name: str) -> tuple[str, str]:
    """Return the source and the header. `name` begins every name that they define."""
    for leaf in function.action_leaves:
        if not leaf.dtype.startswith("float"):
            check_exact(leaf.bounds)
    inputs = dict(function.inputs)
    state = inputs.pop("state", None)
    forms = {key: function.graph.forms[key] for key in function.actions}
    # C has no array of no elements, so a policy with no memory has a state of one.
    sizes = {"observation": _count(inputs), "action": _count(forms)}
    sizes["state"] = state.shape[0] if state else 1
    act = partial(_act_on_flat_arrays, function)
    program = _write_program(act, sizes, name)
    sizes["work"] = program.lay_out()
    vectors = c_vectors.make_vectors(function, act, sizes["state"])

    macros = {f"{key.upper()}_SIZE": size for key, size in sizes.items()}
    for macro, stem in (("MASK_SIZE", MASK), ("BASE_SIZE", "base")):
        if size := _count({key: x for key, x in inputs.items() if key.split(".")[0] == stem}):
            macros[macro] = size
    names, work_storage = {"name": name, "NAME": name.upper()}, _storage(sizes["work"])
    header = HEADER.substitute(
        names,
        first_line=FIRST_LINE,
        description="\n".join(f" * {line}".rstrip() for line in _describe(function, inputs, forms)),
        sizes=_define(name, macros),
        statuses=_define(name, {status.name: status.value for status in Status}),
        state_note="Set the state to zeros at the start of each episode."
        if state
        else "This policy remembers nothing, so the state is not used and may be NULL.",
        storage_note=f"It works in {4 * sizes['work']:,} bytes of "
        + ("static memory, so call it from one thread at a time." if work_storage else "stack."),
    )
    definitions, body = write_function(program)
    source = SOURCE.substitute(
        names,
        header=header,
        definitions=definitions,
        body=body if state else f"    (void) state;\n{body}",
        work_storage=work_storage,
        test_storage=_storage(sizes["action"] + sizes["state"]),
        vectors="\n".join(write_array(f"{name}_test_{k}", x) for k, x in vectors._asdict().items()),
        steps=len(vectors.actions),
        refused_step=c_vectors.REFUSED_STEP,
    )
    return source, header


def write_function(program: Program) -> tuple[str, str]:
    """Return the constants and functions that a program uses, and its statements."""
    body = program.write_body()
    functions = [text for called, text in FUNCTIONS.items() if f"{called}(" in body]
    definitions = "\n".join([*program.write_constants(), *functions])
    return definitions.replace("$", program.prefix), body.replace("$", program.prefix)


def _act_on_flat_arrays(function: PolicyFunction, flat: Arrays) -> Arrays:
    given, start = {"state": flat["state"]}, 0
    for key, form in function.inputs.items():
        if key != "state":
            part = flat["observation"][start : (start := start + math.prod(form.shape))]
            given[key] = part.reshape(form.shape)
    outputs, status = function(given)
    action = jnp.concatenate([outputs.pop(x).ravel().astype(np.float32) for x in function.actions])
    return outputs | {"action": action, "status": status}


def _write_program(act: partial[Arrays], sizes: Mapping[str, int], name: str) -> Program:
    arguments, program = {key: array((size,), key) for key, size in sizes.items()}, Program(name)
    forms = {k: jax.ShapeDtypeStruct((sizes[k],), np.float32) for k in ("observation", "state")}
    outputs = write_graph(program, trace(act, forms), arguments)
    # All is computed before anything of the caller's is changed.
    status = program.store(outputs.pop("status"))
    outputs = {key: program.copy(x) if key == "action" else x for key, x in outputs.items()}
    program.add("if ({} != 0.0f) return (int) {};", status, status)
    for key, value in outputs.items():
        program.assign(arguments[key.removeprefix("next_")], value)
    return program


def _count(forms: Mapping[str, Input | jax.ShapeDtypeStruct]) -> int:
    return sum(math.prod(form.shape) for form in forms.values())


def _storage(floats: int) -> str:
    return "static " if 4 * floats > MOST_STACK else ""


def _define(name: str, macros: Mapping[str, int]) -> str:
    return "\n".join(f"#define {name.upper()}_{key} {value}" for key, value in macros.items())


def _describe(
    function: PolicyFunction,
    inputs: Mapping[str, Input],
    outputs: Mapping[str, jax.ShapeDtypeStruct],
) -> Iterator[str]:
    """Say where the policy came from, and what each number of its arrays is."""
    about, codec = function.about, function.codec
    facts = (key for key in ("algorithm", "agent", "step") if key in about)
    yield ", ".join(f"{key} {quote(about[key])}" for key in facts)
    table, controls = codec.columns, codec.actions.controls
    sides = (
        ("observation", inputs, observed_shapes(codec.observations), table and table.observation),
        ("action", outputs, controls.shapes if controls else {}, table and table.action),
    )
    for side, forms, shapes, columns in sides:
        yield from ("", f"The {side} is these arrays end to end, each in row-major order:")
        start = 0
        for key, form in forms.items():
            if size := math.prod(form.shape):
                places = f"{start} to {start + size - 1}" if size > 1 else start
                yield f"  [{places}] {quote(key)}: {_describe_form(form)}"
                start += size
        if table and columns:
            yield from _describe_columns(shapes, columns, table.words)


def _describe_form(form: Input | jax.ShapeDtypeStruct) -> str:
    kind = {"f": "number", "b": "flag"}.get(form.dtype.kind, "whole number")
    return (
        f"{' x '.join(map(str, form.shape))} {kind}s" if math.prod(form.shape) > 1 else f"a {kind}"
    )


def _describe_columns(
    shapes: Shapes, columns: Sequence[str], words: Mapping[str, Sequence[str]]
) -> Iterator[str]:
    for place, index in enumerate(columns_for(shapes, columns) or ()):
        yield f"  [{place}] is the column {quote(columns[index])}"
        for number, word in enumerate(words.get(columns[index], ())):
            yield f"      {number} stands for {quote(word)}"


def quote(value: object) -> str:
    """Write a user's text for a comment, which it cannot end, extend or form a trigraph in."""
    if isinstance(value, int):
        return str(value)

    def escape(match: re.Match[str]) -> str:
        return f"\\x{{{ord(match[0]):x}}}"

    return '"' + re.sub(r"[^\w !#%&'()+,./:;<=>@\[\]^{|}~$-]", escape, str(value)) + '"'
