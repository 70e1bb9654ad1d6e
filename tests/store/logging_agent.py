"""An adapter that logs each question, so that a test can count the work done."""

import os
import zlib


class Agent:
    def choice_probabilities(self, state, question, output_keys):
        mark = zlib.crc32(f"{state}{output_keys}".encode())
        with open(os.environ["AGENT_LOG"], "a") as log:  # noqa: PTH123
            log.write(f"{os.getpid()} {mark}\n")
        return [mark % 100 / 100, 1 - mark % 100 / 100]


def create_agent(device):
    return Agent()
