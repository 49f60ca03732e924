"""Read the text of a PTX kernel."""

import re
from pathlib import Path

from tests.simulated_gpu.ptx import collective_instructions, scalar_instructions
from tests.simulated_gpu.ptx.assembler import Assembler
from tests.simulated_gpu.ptx.steps import KernelFault

INSTRUCTIONS = scalar_instructions.BY_NAME | collective_instructions.BY_NAME
INSTRUCTION = re.compile(r"(?:@(\S+)\s+)?([a-z][\w.:]*)\s*(.*)", re.DOTALL)
OPERAND = re.compile(r"\{[^}]*\}|\[[^\]]*\]|[^,\s]+")


def decode(ptx, n_threads):
    files = {key: Path(name).name for key, name in re.findall(r'\.file\s+(\d+)\s+"([^"]*)"', ptx)}
    body = ptx[ptx.index("{", ptx.index(".entry")) + 1 : ptx.index("$L__func_end0")]
    code, place = Assembler(n_threads), "the start"
    for line in body.splitlines():
        line = line.split("//")[0].strip()
        if found := re.match(r"\.loc\s+(\d+)\s+(\d+)", line):
            place = f"{files.get(found[1])}:{found[2]}"
        elif line.endswith(":"):
            code.labels[line[:-1]] = len(code.steps)
        else:
            for statement in line.split(";"):
                if found := INSTRUCTION.fullmatch(statement.lstrip("{} \t")):
                    code.begin(found[1], f"{place}: {' '.join(found[0].split())}")
                    _decode_instruction(code, found[2], found[3])
    return code.finish()


def _decode_instruction(code, opcode, operands):
    name, *suffixes = opcode.replace("::cta", "").split(".")
    try:
        INSTRUCTIONS[name](code, name, suffixes, *map(_operand, OPERAND.findall(operands)))
    except (KeyError, TypeError) as error:
        raise KernelFault(f"the simulated GPU cannot yet run {code.sources[-1]}") from error


def _operand(text):
    """A name, a list of names for {a, b}, or a pair for [base + offset]."""
    if text[0] == "{":
        return [name.strip() for name in text[1:-1].split(",")]
    if text[0] == "[":
        base, _, offset = text[1:-1].partition("+")
        return base.strip(), int(offset.strip() or "0", 0)
    return text
