# Written by tools/export_starter.py: the classes that the detector was taught, then the rest of COCO's.
_BASE_: starter.yaml
MODEL:
  SCENE_GRAPH:
    OBJECT_CLASSES: [person, sky, building, truck, bus, table, shirt, chair, car, train, glasses, tree,
      boat, hat, trees, grass, pants, road, motorcycle, jacket, monitor, wheel, umbrella, plate, bike,
      clock, bag, shoe, laptop, desk, cabinet, counter, bench, shoes, tower, bottle, helmet, stove, lamp,
      coat, bed, dog, mountain, horse, plane, roof, skateboard, traffic light, bush, phone, airplane,
      sofa, cup, sink, shelf, box, van, hand, shorts, post, jeans, cat, sunglasses, bowl, computer, pillow,
      pizza, basket, elephant, kite, sand, keyboard, plant, can, vase, refrigerator, cart, skis, pot,
      surfboard, paper, mouse, trash can, cone, camera, ball, bear, giraffe, tie, luggage, faucet, hydrant,
      snowboard, oven, engine, watch, face, street, ramp, suitcase, beach, dress, fence, rock, sidewalk,
      slide, snow, stick, swing, wall, water, bicycle, fire hydrant, stop sign, parking meter, bird, sheep,
      cow, zebra, backpack, handbag, frisbee, sports ball, baseball bat, baseball glove, tennis racket,
      wine glass, fork, knife, spoon, banana, apple, sandwich, orange, broccoli, carrot, hot dog, donut,
      cake, couch, potted plant, dining table, toilet, tv, remote, cell phone, microwave, toaster, book,
      scissors, teddy bear, hair drier, toothbrush]
    PREDICATE_CLASSES: ['on', wear, has, next to, sleep next to, sit next to, stand next to, park next,
      walk next to, above, behind, stand behind, sit behind, park behind, in the front of, under, stand
        under, sit under, near, walk to, walk, walk past, in, below, beside, walk beside, over, hold,
      by, beneath, with, on the top of, on the left of, on the right of, sit on, ride, carry, look, stand
        on, use, at, attach to, cover, touch, watch, against, inside, adjacent to, across, contain, drive,
      drive on, taller than, eat, park on, lying on, pull, talk, lean on, fly, face, play with, sleep
        on, outside of, rest on, follow, hit, feed, kick, skate on, in front of, on top of, left of, right
        of, look at, lie on, wearing, holding, riding, sitting on, playing with, running through, standing
        on, carrying, jumping over, playing in, standing in, running on, running in, playing, climbing,
      catching, sitting in, walking on, jumping, chasing, looking at, running with, standing in front
        of, jumping on, jumping off, jumping into, standing next to, walking down, playing on, walking
        through, running along, holding up, running across, walking in, sliding down, riding on, jumping
        in, throwing, running down, standing by, jumping from, climbing up, eating, biting, watching,
      standing near, walking along, splashing in, hitting, sitting at, pushing, swimming in, walking with,
      using, pulling, kicking, jumping through, swinging on, swinging, hanging from, sitting next to,
      standing at, walking across, walking, talking to, climbing on, riding down, jumping with, standing
        with, driving, chewing on, surfing on, reading, standing on top of, splashing through, surfing,
      run through, jump over, play in, stand in, run on, run in, play, climb, catch, sit in, walk on,
      jump, chase, run with, stand in front of, jump on, jump off, jump into, walk down, play on, walk
        through, run along, hold up, run across, walk in, slide down, ride on, jump in, throw, run down,
      stand by, jump from, climb up, bite, stand near, walk along, splash in, sit at, push, swim in, walk
        with, jump through, swing on, swing, hang from, stand at, walk across, talk to, climb on, ride
        down, jump with, stand with, chew on, surf on, read, stand on top of, splash through, surf, of,
      on the side of, hang on, belong to, on the front of, around, along, for, between]
