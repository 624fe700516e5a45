"""Answers each SMT-LIB query on stdin with cvc5, whose wheel has no program of its own."""

import sys

import cvc5


def answer(script: str) -> str:
    solver = cvc5.Solver(cvc5.TermManager())
    solver.setOption("tlimit-per", "60000")
    parser = cvc5.InputParser(solver)
    parser.setStringInput(cvc5.InputLanguage.SMT_LIB_2_6, script, "query")
    output = ""
    while not (command := parser.nextCommand()).isNull():
        output += command.invoke(solver, parser.getSymbolManager())
    return output.strip()


def main() -> None:
    lines: list[str] = []
    for line in sys.stdin:
        if line.strip() != "(reset)":
            lines.append(line)
        if line.strip() == "(check-sat)":
            print(answer("".join(lines)), flush=True)
            lines.clear()


main()
