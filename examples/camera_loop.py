"""Track people in an OpenCV loop of your own. Q stops.

pip install opencv-python       # the build that has windows
python examples/camera_loop.py [CAMERA_NUMBER | VIDEO]
"""

import sys
import time

import cv2

import featherpose

source = sys.argv[1] if len(sys.argv) > 1 else "0"
capture = cv2.VideoCapture(int(source) if source.isdecimal() else source)
tracker = featherpose.load().tracker()

while (frame := capture.read()[1]) is not None:
    seconds = time.monotonic() if source.isdecimal() else capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
    poses = tracker.update(frame, seconds, bgr=True)
    cv2.imshow("featherpose", featherpose.draw(frame, poses, angles=True, bgr=True))
    if cv2.waitKey(1) == ord("q"):
        break
capture.release()
