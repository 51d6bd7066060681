"""Behaves like an editor: raw mode, a redraw on resize, and suspending itself on Ctrl-Z."""

import os
import signal
import socket
import termios
import tty


def say(text):
    os.write(1, f"[{text}]\r\n".encode())


def draw(*_):
    size = os.get_terminal_size()
    say(f"size {size.lines}x{size.columns}")


line_mode = termios.tcgetattr(0)
tty.setraw(0)
signal.signal(signal.SIGWINCH, draw)
draw()
while (key := os.read(0, 1)) != b"q":
    if key == b"\x1a":
        termios.tcsetattr(0, termios.TCSANOW, line_mode)
        os.kill(0, signal.SIGTSTP)
        tty.setraw(0)
        say("resumed")
    elif key == b"n":
        try:
            socket.gethostbyname("blocked.test")
        except OSError:
            say("lookup failed")
    elif key == b"k":
        os.kill(os.getpid(), signal.SIGKILL)
    else:
        say(f"key {key[0]}")
termios.tcsetattr(0, termios.TCSANOW, line_mode)
