"""A live window, on Tk, because the OpenCV that we install is headless."""

from PIL import Image

from featherpose.errors import FeatherposeError
from featherpose.geometry import Array


class Window:
    """Closing it, or pressing Q or Escape, sets `open` to False."""

    def __init__(self, title: str) -> None:
        try:
            import tkinter
        except ImportError as error:
            raise FeatherposeError("--show needs Tk. Install your system's python3-tk.") from error
        try:
            self._root = tkinter.Tk()
        except tkinter.TclError as error:
            raise FeatherposeError(f"--show needs a screen ({error}). Leave it out.") from error
        self.open = True
        self._root.title(title)
        self._root.protocol("WM_DELETE_WINDOW", self._stop)
        for key in ("q", "<Escape>"):
            self._root.bind(key, self._stop)
        self._label = tkinter.Label(self._root, borderwidth=0)
        self._label.pack()

    def show(self, image: Array) -> None:
        from PIL import ImageTk

        picture = Image.fromarray(image)
        room = 0.9 * self._root.winfo_screenwidth(), 0.85 * self._root.winfo_screenheight()
        picture.thumbnail(room, Image.Resampling.BILINEAR)
        photo = ImageTk.PhotoImage(picture, master=self._root)
        self._label.configure(image=photo)
        self._photo = photo  # Tk keeps no reference of its own
        self._root.update()

    def close(self) -> None:
        self._root.destroy()

    def _stop(self, *_: object) -> None:
        self.open = False
