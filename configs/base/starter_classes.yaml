# Written by tools/export_starter.py: the training classes, then the detector's other ones.
_BASE_: ../starter_training.yaml
MODEL:
  SCENE_GRAPH:
    OBJECT_CLASSES: [person, sky, building, truck, bus, table, shirt, chair, car, train, glasses, tree, boat, hat,
      trees, grass, pants, road, motorcycle, jacket, monitor, wheel, umbrella, plate, bike, clock, bag, shoe, laptop,
      desk, cabinet, counter, bench, shoes, tower, bottle, helmet, stove, lamp, coat, bed, dog, mountain, horse,
      plane, roof, skateboard, traffic light, bush, phone, airplane, sofa, cup, sink, shelf, box, van, hand, shorts,
      post, jeans, cat, sunglasses, bowl, computer, pillow, pizza, basket, elephant, kite, sand, keyboard, plant,
      can, vase, refrigerator, cart, skis, pot, surfboard, paper, mouse, trash can, cone, camera, ball, bear, giraffe,
      tie, luggage, faucet, hydrant, snowboard, oven, engine, watch, face, street, ramp, suitcase, fire hydrant,
      street sign, stop sign, parking meter, bird, bicycle, sheep, cow, zebra, backpack, eye glasses, handbag, frisbee,
      sports ball, baseball bat, baseball glove, tennis racket, wine glass, fork, knife, spoon, banana, apple, sandwich,
      orange, broccoli, carrot, hot dog, donut, cake, couch, potted plant, mirror, dining table, window, toilet,
      door, tv, remote, cell phone, microwave, toaster, blender, book, scissors, teddy bear, hair drier, toothbrush]
    PREDICATE_CLASSES: ['on', wear, has, next to, sleep next to, sit next to, stand next to, park next, walk next
        to, above, behind, stand behind, sit behind, park behind, in the front of, under, stand under, sit under,
      near, walk to, walk, walk past, in, below, beside, walk beside, over, hold, by, beneath, with, on the top
        of, on the left of, on the right of, sit on, ride, carry, look, stand on, use, at, attach to, cover, touch,
      watch, against, inside, adjacent to, across, contain, drive, drive on, taller than, eat, park on, lying on,
      pull, talk, lean on, fly, face, play with, sleep on, outside of, rest on, follow, hit, feed, kick, skate on]
